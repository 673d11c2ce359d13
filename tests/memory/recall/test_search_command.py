import json

import pytest


def test_search_finds_a_new_message_by_meaning_without_an_indexer(scenario, granite_model, run_command):
    message = scenario.create_message(scenario.family, "Our puppy chewed the sofa")
    result = json.loads(run_command("search", "What did the dog destroy?", "--json").stdout)
    [hit] = result["hits"]
    assert hit["ref"] == message.ref
    assert hit["text"] == message.text
    assert hit["reasons"]["meaning"] > 0
    assert message.text in result["context"]


def test_search_uses_the_scope_of_the_conversation_given_with_in(scenario, run_command):
    scenario.create_message(scenario.dm, "宿は内緒")
    scenario.create_message(scenario.family, "宿は2泊")
    result = run_command("search", "宿", "--in", "family")
    assert result.stdout.splitlines()[1:] == ["owner: 宿は2泊"]
    assert "keyword only" in result.stderr


def test_search_batch_runs_each_query_at_its_own_time(scenario, run_command, tmp_path):
    scenario.create_message(scenario.dm, "宿は2泊", sent_at="2027-01-04 10:00")
    queries = [{"id": day, "text": "昨日", "at": f"2027-01-0{day}T09:00+09:00"} for day in (5, 6)]
    batch_path = tmp_path / "queries.jsonl"
    batch_path.write_text("\n".join(map(json.dumps, queries)))
    results = map(json.loads, run_command("search", "--batch", batch_path).stdout.splitlines())
    assert [(result["id"], len(result["hits"])) for result in results] == [(5, 1), (6, 0)]


def test_search_batch_returns_an_id_with_a_lone_surrogate_unchanged(scenario, run_command, tmp_path):
    batch_path = tmp_path / "queries.jsonl"
    batch_path.write_text(json.dumps({"id": "宿\ud800", "text": "\ud800"}))
    assert json.loads(run_command("search", "--batch", batch_path).stdout)["id"] == "宿\ud800"


def test_search_batch_names_the_value_when_at_is_not_a_string(run_command, tmp_path):
    batch_path = tmp_path / "queries.jsonl"
    batch_path.write_text(json.dumps({"id": 1, "text": "宿", "at": 5}))
    result = run_command("search", "--batch", batch_path)
    assert result.returncode == 1
    assert "5 is not a time" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [["宿", "--at", "soon"], ["宿", "--budget", "-1"], ["宿", "--in", "nowhere"], ["--batch", __file__]],
    ids=["invalid-time", "negative-budget", "unknown-conversation", "invalid-batch-file"],
)
def test_search_fails_without_a_traceback_when_input_is_invalid(run_command, arguments):
    result = run_command("search", *arguments, OPOO_EMBEDDING_MODEL="none")
    assert result.returncode == 1
    assert result.stdout == ""
    assert "Traceback" not in result.stderr

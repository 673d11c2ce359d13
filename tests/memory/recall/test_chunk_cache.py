from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from memory.index.embedding_queue import embed_backlog
from memory.services.messages import delete_messages_by_key
from tests.memory.recall.conftest import run_recall


def run_on_new_connection(function):
    """Return the result of `function`, called in a thread that has its own database connection."""

    def call_and_close():
        try:
            return function()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call_and_close).result()


def test_chunk_cache_reflects_writes_and_deletions_from_other_connections(scenario):
    question = scenario.create_message(scenario.dm, "宿は?", sent_at="2027-01-04 10:00")
    deleted_message = scenario.create_message(scenario.dm, "待って", sent_at="2027-01-04 10:01")
    run_recall("宿")
    run_on_new_connection(lambda: delete_messages_by_key([deleted_message.key]))
    answer = run_on_new_connection(
        lambda: scenario.create_message(scenario.dm, "柳水荘", sent_at="2027-01-04 10:02")
    )
    assert run_recall("柳水荘").context.splitlines()[1:] == [
        f"owner: {question.text}",
        f"owner: {answer.text}",
    ]


def test_recall_returns_correct_hits_in_twenty_concurrent_threads(scenario, granite_model):
    messages = [
        scenario.create_message(
            scenario.create_conversation(f"channel{index}"), f"荷物の番号は{7100 + index}"
        )
        for index in range(20)
    ]
    embed_backlog()

    def recall_top_item(index):
        try:
            return run_recall(f"{7100 + index}の荷物").hits[0].item
        finally:
            connection.close()

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(recall_top_item, range(20))) == messages

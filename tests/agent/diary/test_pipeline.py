import datetime as dt

import pytest
from django.utils import translation

from agent.diary.pipeline import get_pending_days, write_diaries
from agent.jobs import scheduler
from agent.llm import batching
from agent.llm.errors import InvalidResponseError
from agent.models import JobRun, OutboxMessage
from memory.forgetting import forget_targets
from memory.models import DiaryEntry, DiaryLine, Message, Person
from memory.services.conversations import upsert_person
from memory.services.diary import edit_diary_line, format_diary, get_day_states, mark_day_pending
from memory.services.messages import delete_messages_by_key, edit_message
from memory.utils.dates import ONE_DAY
from tests.fakes.claude import (
    extract_source_messages,
    get_schema_title,
    make_default_job_response,
    make_json_response,
    make_text_response,
    serialize_request,
)

MONDAY = dt.date(2027, 1, 4)


def get_diary_lines():
    return [(str(line.day), line.text) for line in DiaryLine.objects.all()]


def get_diary_requests(claude):
    return [request for request in claude.requests if get_schema_title(request) == "Bullets"]


@pytest.fixture
def run_jobs_at(set_time):
    """Return a function that sets the clock to a local time and runs the due jobs."""

    def run_jobs(timestamp):
        set_time(timestamp)
        scheduler.run_due_jobs()

    return run_jobs


def test_diary_covers_each_message_once_under_its_local_date(scenario, claude, run_jobs_at):
    scenario.create_message(scenario.travel, "before", sent_at="2027-01-04 21:59")
    run_jobs_at("2027-01-04 22:00")
    scenario.create_message(scenario.travel, "after", sent_at="2027-01-04 22:30")
    scenario.create_message(scenario.travel, "past midnight", sent_at="2027-01-05 00:30")
    run_jobs_at("2027-01-05 03:00")
    assert get_diary_lines() == [("2027-01-04", "owner: before"), ("2027-01-04", "owner: after")]
    run_jobs_at("2027-01-05 22:00")
    assert get_diary_lines()[2:] == [("2027-01-05", "owner: past midnight")]


def test_write_diaries_keeps_owner_edit_when_repeated_or_rewriting(scenario, claude, set_time):
    set_time("2027-01-04 22:00")
    scenario.create_message(scenario.travel, "two nights")
    scenario.create_message(scenario.travel, "by train")
    write_diaries([MONDAY])
    edit_diary_line(DiaryLine.objects.first(), "three nights")
    write_diaries([MONDAY])
    assert len(claude.requests) == 1
    mark_day_pending(MONDAY, rewrite=True)
    write_diaries([MONDAY])
    assert [text for _, text in get_diary_lines()] == ["three nights", "owner: by train"]


def test_diary_job_writes_missed_days_once_and_in_order(scenario, claude, run_jobs_at):
    for day in (6, 4, 5):
        scenario.create_message(scenario.travel, f"day {day}", sent_at=f"2027-01-0{day} 12:00")
    run_jobs_at("2027-01-07 09:00")
    run_jobs_at("2027-01-07 09:01")
    assert [extract_source_messages(request)[0][2] for request in get_diary_requests(claude)] == [
        "day 4",
        "day 5",
        "day 6",
    ]
    assert DiaryEntry.objects.count() == 6


def test_diary_job_keeps_draft_until_outage_ends(scenario, claude, run_jobs_at):
    scenario.create_message(scenario.travel, "two nights", sent_at="2027-01-04 12:00")
    scenario.create_message(scenario.lobby, "hello", author=scenario.stranger, sent_at="2027-01-04 12:00")
    claude.outage_status = 401
    run_jobs_at("2027-01-04 22:00")
    run_jobs_at("2027-01-04 22:03")
    assert JobRun.objects.get(job="diary").state == "failed"
    assert (
        format_diary(MONDAY)
        == "# 2027-01-04 (Draft)\n\n- 12:00 #travel: two nights\n- #lobby: 1 other message\n"
    )
    assert "refused the API key" in OutboxMessage.objects.get(text__startswith="The diary").text
    claude.outage_status = None
    run_jobs_at("2027-01-04 22:15")
    assert JobRun.objects.get(job="diary").state == "done"
    assert [text for _, text in get_diary_lines()] == ["owner: two nights", "stranger (guest): hello"]


@pytest.mark.parametrize(
    "response",
    [
        make_text_response("{", stop_reason="max_tokens"),
        make_text_response("Sure!"),
        make_json_response(lines=[]),
        make_json_response(lines=[{"text": "x", "sources": ["m99"]}]),
    ],
    ids=["truncated", "not_json", "no_lines", "unknown_source"],
)
def test_invalid_response_leaves_day_pending_and_next_day_is_written(scenario, claude, set_time, response):
    set_time("2027-01-05 22:00")
    scenario.create_message(scenario.travel, "two nights", sent_at="2027-01-04 12:00")
    scenario.create_message(scenario.travel, "by train")
    claude.enqueue_responses(response)
    with pytest.raises(InvalidResponseError):
        write_diaries([MONDAY, MONDAY + ONE_DAY])
    assert list(get_day_states(MONDAY, dt.date.max).values()) == ["written", "draft"]
    assert MONDAY in get_pending_days(MONDAY)


def test_diary_job_makes_no_model_call_when_day_has_no_messages(claude, run_jobs_at):
    run_jobs_at("2027-01-01 22:00")
    assert not claude.requests
    assert "No mentions. A quiet day." in format_diary(dt.date(2027, 1, 1))
    with translation.override("ja"):
        assert "メンションなし。静かな一日。" in format_diary(dt.date(2027, 1, 1))


def test_day_before_installation_is_written_only_on_request(scenario, claude, run_jobs_at, run_command):
    scenario.create_message(scenario.travel, "long ago", sent_at="2026-08-01 12:00")
    run_jobs_at("2027-01-01 22:00")
    assert not claude.requests
    assert run_command("diary", "--date", "2026-08-01").stdout.startswith(
        "# 2026-08-01\n\n- owner: long ago\n"
    )


def test_diary_command_prints_draft_and_succeeds_without_api_key(scenario, run_command):
    scenario.create_message(scenario.travel, "two nights")
    result = run_command("diary")
    assert result.returncode == 0
    assert "(Draft)" in result.stdout
    assert "two nights" in result.stdout
    assert "No Anthropic API key" in result.stderr


def test_write_diaries_makes_one_model_call_per_audience(scenario, claude, set_time):
    set_time("2027-01-04 22:00")
    for conversation in (scenario.dm, scenario.study, scenario.family):
        scenario.create_message(conversation, f"in {conversation.name}")
    write_diaries([MONDAY])
    assert [[text for *_, text in extract_source_messages(request)] for request in claude.requests] == [
        ["in dm", "in study"],
        ["in family"],
    ]
    assert DiaryLine.objects.first().audience.conversation_ids == {scenario.dm.pk, scenario.study.pk}


def test_write_diaries_splits_large_day_and_truncates_bot_messages(scenario, claude, set_time, monkeypatch):
    set_time("2027-01-04 22:00")
    monkeypatch.setattr(batching, "MAX_BATCH_CHARACTERS", 1000)
    scenario.create_message(
        scenario.study, "log " * 500 + "END", author=upsert_person("test:ci", "ci", Person.Role.OWN_BOT)
    )
    for index in range(3):
        scenario.create_message(scenario.study, f"{index} " + "あ" * 400)
    write_diaries([MONDAY])
    assert len(claude.requests) == 2
    assert "END" not in serialize_request(claude.requests)
    assert not Message.objects.exclude(diary_status="written").exists()


def test_write_diaries_unquotes_text_that_no_source_contains(scenario, claude, set_time):
    set_time("2027-01-04 22:00")
    message = scenario.create_message(scenario.travel, "宿は2泊で")
    claude.enqueue_responses(
        make_json_response(lines=[{"text": "「宿は２泊」と「予約済み」", "sources": [message.ref]}])
    )
    write_diaries([MONDAY])
    assert DiaryLine.objects.get().text == "「宿は２泊」と予約済み"


def test_write_diaries_omits_message_deleted_during_model_call(scenario, claude, set_time):
    set_time("2027-01-04 22:00")
    deleted_message = scenario.create_message(scenario.travel, "oops")
    scenario.create_message(scenario.travel, "by train")
    claude.enqueue_responses(
        lambda request: delete_messages_by_key([deleted_message.key]) or make_default_job_response(request)
    )
    write_diaries([MONDAY])
    assert [text for _, text in get_diary_lines()] == ["owner: by train"]


def test_write_diaries_rewrites_line_when_message_is_edited(scenario, claude, set_time):
    set_time("2027-01-04 22:00")
    message = scenario.create_message(scenario.travel, "two nights")
    write_diaries([MONDAY])
    edit_message(message.key, "three nights")
    write_diaries(get_pending_days(MONDAY))
    assert [text for _, text in get_diary_lines()] == ["owner: three nights"]


def test_rewrite_does_not_recreate_forgotten_line(scenario, claude, set_time):
    set_time("2027-01-04 22:00")
    message = scenario.create_message(scenario.travel, "two nights")
    claude.enqueue_responses(
        make_json_response(lines=[{"text": "The stay is short.", "sources": [message.ref]}])
    )
    write_diaries([MONDAY])
    forget_targets(DiaryLine.objects.get())
    mark_day_pending(MONDAY, rewrite=True)
    write_diaries([MONDAY])
    assert get_diary_lines() == []


def test_diary_job_stops_retrying_when_model_always_refuses(scenario, claude, run_jobs_at):
    scenario.create_message(
        scenario.travel, "two nights", author=scenario.partner, sent_at="2027-01-04 12:00"
    )
    claude.job_handler = lambda request: make_text_response("", stop_reason="refusal")
    for day in range(10, 20):
        run_jobs_at(f"2027-01-{day} 22:00")
    assert len(claude.requests) == InvalidResponseError.MAX_ATTEMPTS
    assert get_day_states(MONDAY, MONDAY) == {MONDAY: "draft"}


def test_rewrite_keeps_other_lines_of_message_with_edited_line(scenario, claude, set_time):
    set_time("2027-01-04 22:00")
    message = scenario.create_message(scenario.travel, "two nights, and the dentist")
    claude.enqueue_responses(
        make_json_response(lines=[{"text": text, "sources": [message.ref]} for text in ("hotel", "dentist")])
    )
    write_diaries([MONDAY])
    edit_diary_line(DiaryLine.objects.first(), "inn")
    mark_day_pending(MONDAY, rewrite=True)
    write_diaries([MONDAY])
    assert [text for _, text in get_diary_lines()] == ["inn", "dentist"]


def test_rewrite_keeps_edited_and_sibling_lines_when_citations_change(scenario, claude):
    message = scenario.create_message(scenario.dm, "宿は2泊。歯医者は金曜")
    reply = scenario.create_message(scenario.dm, "了解", author=scenario.assistant)
    hotel_line = {"text": "宿は2泊", "sources": [message.ref]}
    dentist_line = {"text": "歯医者は金曜", "sources": [message.ref]}
    both_sources = {"sources": [message.ref, reply.ref]}
    claude.enqueue_responses(
        make_json_response(lines=[hotel_line, dentist_line | both_sources]),
        make_json_response(lines=[hotel_line | both_sources, dentist_line]),
    )
    write_diaries([message.day])
    edit_diary_line(DiaryLine.objects.first(), "宿は3泊")
    mark_day_pending(message.day, rewrite=True)
    write_diaries([message.day])
    assert [line.text for line in DiaryLine.objects.all()] == ["宿は3泊", "歯医者は金曜"]

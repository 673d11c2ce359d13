import datetime as dt

import pytest
from django.utils import timezone

from agent.diary.pipeline import get_pending_days, write_diaries
from agent.llm.errors import ClaudeError, InvalidResponseError
from agent.models import Reply
from memory.forgetting import forget_targets
from memory.models import DiaryEntry, DiaryLine, Evidence, Message
from memory.queries.audience import OWNER_SCOPE, get_conversation_scope
from memory.recall import recall_context
from memory.services.candidates import promote_diary_line
from memory.services.diary import edit_diary_line, format_diary, mark_day_pending, set_day_reviewed
from memory.services.messages import delete_messages_by_key, edit_message
from memory.utils.dates import ONE_DAY
from tests.fakes.claude import (
    extract_source_messages,
    make_default_job_response,
    make_json_response,
    make_text_response,
    serialize_request,
)

DAY = dt.date(2027, 1, 4)


@pytest.fixture(autouse=True)
def set_evening(set_time):
    set_time("2027-01-04 22:00")


@pytest.fixture
def write_lines(claude):
    """`write_lines({text: sources})` has Claude write these lines, and returns the day's lines."""

    def write_lines(sources_by_text):
        lines = [
            {"text": text, "sources": [message.ref for message in sources]}
            for text, sources in sources_by_text.items()
        ]
        claude.enqueue_responses(make_json_response(lines=lines))
        write_diaries([DAY])
        claude.requests.clear()
        return list(DiaryLine.objects.all())

    return write_lines


def rewrite_day(day=DAY):
    mark_day_pending(day, rewrite=True)
    write_diaries([day])


def get_line_texts():
    return [line.text for line in DiaryLine.objects.all()]


def merge_all_messages(request):
    messages = extract_source_messages(request)
    text = " / ".join(text for *_, text in messages)
    return make_json_response(lines=[{"text": text, "sources": [ref for ref, *_ in messages]}])


def correct_line(line):
    edit_diary_line(line, "A checkup.")


@pytest.mark.parametrize("change_line", [forget_targets, correct_line])
def test_rewrite_sends_no_message_that_repeats_a_changed_line(scenario, claude, write_lines, change_line):
    message = scenario.create_message(scenario.dm, "I see Dr. Sato")
    scenario.create_message(scenario.dm, "Sato's letter", kind=Message.Kind.EXTERNAL, parent_message=message)
    scenario.create_message(scenario.dm, "Noted: Sato", author=scenario.assistant)
    scenario.create_message(scenario.study, "Sato, as I said")
    train = scenario.create_message(scenario.dm, "by train")
    change_line(write_lines({"Visits a doctor.": [message], "Travel.": [train]})[0])
    claude.job_handler = merge_all_messages
    rewrite_day()

    assert "Sato" not in serialize_request(claude.requests)
    assert set(get_line_texts()) - {"A checkup."} == {"by train"}


@pytest.mark.parametrize("change_line", [forget_targets, correct_line])
@pytest.mark.parametrize("status", [529, None], ids=["overloaded", "refused"])
def test_failed_rewrite_changes_nothing(scenario, claude, write_lines, change_line, status):
    messages = [scenario.create_message(scenario.dm, text) for text in ("Dr. Sato", "by train", "thanks")]
    doctor_line, train_line = write_lines({"Visits a doctor.": messages[:1], "Travel.": messages[1:2]})
    change_line(doctor_line)
    memory = promote_diary_line(train_line)
    set_day_reviewed(DAY, True)
    expected_lines = list(DiaryLine.objects.values())
    claude.outage_status = status
    claude.job_handler = lambda request: make_text_response("", stop_reason="refusal")
    with pytest.raises(ClaudeError):
        rewrite_day()

    assert list(DiaryLine.objects.values()) == expected_lines
    assert memory.evidence.filter(line=train_line).exists()
    assert DiaryEntry.objects.get().reviewed_at
    assert DAY in get_pending_days(DAY)


def test_rewrite_changes_no_line_when_one_of_its_batches_fails(scenario, claude):
    scenario.create_message(scenario.dm, "by train")
    scenario.create_message(scenario.family, "two nights")
    write_diaries([DAY])
    expected_lines = list(DiaryLine.objects.values())
    claude.enqueue_responses(merge_all_messages, make_json_response(lines=[]))
    with pytest.raises(InvalidResponseError):
        rewrite_day()

    assert list(DiaryLine.objects.values()) == expected_lines


def test_rewrite_is_abandoned_after_repeated_invalid_responses(scenario, claude, write_lines):
    write_lines({"Travel.": [scenario.create_message(scenario.dm, "by train")]})
    claude.job_handler = lambda request: make_text_response("Sure!")
    mark_day_pending(DAY, rewrite=True)
    for _ in range(InvalidResponseError.MAX_ATTEMPTS):
        with pytest.raises(InvalidResponseError):
            write_diaries([DAY])

    assert DAY not in get_pending_days(DAY)
    assert get_line_texts() == ["Travel."]


def test_rewrite_moves_links_to_merged_line_and_keeps_reviewed_mark(scenario, claude, write_lines):
    hotel, train = (scenario.create_message(scenario.dm, text) for text in ("two nights", "by train"))
    lines = write_lines({"A short stay.": [hotel], "Rail travel.": [train]})
    memories = [promote_diary_line(line) for line in lines]
    reply = Reply.objects.create(conversation=scenario.dm)
    reply.shown_lines.add(lines[0])
    set_day_reviewed(DAY, True)
    claude.job_handler = merge_all_messages
    rewrite_day()

    merged_line = DiaryLine.objects.get()
    assert [(item.memory, item.quote) for item in merged_line.evidence.all()] == [
        (memory, "two nights / by train") for memory in memories
    ]
    assert reply.shown_lines.get() == merged_line
    assert DiaryEntry.objects.get().reviewed_at
    assert DAY not in get_pending_days(DAY)


def test_rewrite_keeps_omitted_line_only_if_it_is_evidence(scenario, write_lines):
    hotel, train, lunch = (scenario.create_message(scenario.dm, text) for text in ("inn", "train", "soba"))
    promote_diary_line(write_lines({"A stay.": [hotel], "Travel.": [train], "Lunch.": [lunch]})[0])
    mark_day_pending(DAY, rewrite=True)
    write_lines({"Goes by train.": [train]})

    assert get_line_texts() == ["A stay.", "Goes by train."]


@pytest.mark.parametrize("change_line", [forget_targets, correct_line])
def test_rewrite_is_discarded_when_line_changes_during_model_call(scenario, claude, write_lines, change_line):
    doctor, train = (scenario.create_message(scenario.dm, text) for text in ("Dr. Sato", "by train"))
    line = write_lines({"Visits a doctor.": [doctor], "Travel.": [train]})[0]

    def change_line_and_respond(request):
        change_line(line)
        return merge_all_messages(request)

    claude.enqueue_responses(change_line_and_respond)
    rewrite_day()
    assert set(get_line_texts()) - {"A checkup."} == {"Travel."}

    write_diaries([DAY])
    assert set(get_line_texts()) - {"A checkup."} == {"owner: by train"}


def test_forgotten_draft_line_returns_neither_as_draft_nor_from_claude(scenario, claude):
    scenario.create_message(scenario.dm, "Dr. Sato")
    scenario.create_message(scenario.dm, "Noted: Sato", author=scenario.assistant)
    claude.outage_status = 401
    with pytest.raises(ClaudeError):
        write_diaries([DAY])
    forget_targets(DiaryLine.objects.first())
    write_diaries([DAY])

    assert get_line_texts() == []
    assert DAY not in get_pending_days(DAY)


def test_rewrite_after_time_zone_change_neither_duplicates_nor_restores_lines(scenario, write_lines):
    doctor, train = (
        scenario.create_message(scenario.dm, text, sent_at="2027-01-04 01:00")
        for text in ("Sato", "by train")
    )
    forget_targets(write_lines({"Visits a doctor.": [doctor], "Travel.": [train]})[0])
    with timezone.override("Pacific/Honolulu"):
        write_diaries([DAY - ONE_DAY])
        rewrite_day(DAY - ONE_DAY)
        rewrite_day(DAY)

    assert [(line.day, line.text) for line in DiaryLine.objects.all()] == [(DAY, "owner: by train")]


@pytest.fixture
def shared_line(scenario, write_lines):
    """A line for the readers of #family that cites "the code is 4821" and "two nights"."""
    messages = [scenario.create_message(scenario.family, text) for text in ("the code is 4821", "two nights")]
    lunch = scenario.create_message(scenario.family, "soba")
    return write_lines({"Lockbox 4821, two nights.": messages, "Lunch.": [lunch]})[0]


def delete_first_message():
    delete_messages_by_key([Message.objects.earliest("pk").key])


def edit_first_message():
    edit_message(Message.objects.earliest("pk").key, "never mind")


@pytest.mark.parametrize("change_message", [delete_first_message, edit_first_message])
def test_line_with_changed_source_is_owner_only_until_rewritten(
    scenario, claude, shared_line, change_message
):
    change_message()
    scope = get_conversation_scope(scenario.family)
    assert "4821" not in recall_context("Lockbox", scope).context
    assert "4821" in recall_context("Lockbox", OWNER_SCOPE).context

    assert DAY in get_pending_days(DAY)
    write_diaries([DAY])
    assert "4821" not in serialize_request(claude.requests) + format_diary(DAY)
    shared_texts = {line.text for line in get_conversation_scope(scenario.family).get_diary_lines()}
    assert shared_texts - {"owner: never mind"} == {"Lunch.", "owner: two nights"}


def test_rewrite_of_stale_line_deletes_quote_of_deleted_text(shared_line):
    memory = promote_diary_line(shared_line, "Stays two nights.")
    delete_first_message()
    write_diaries([DAY])

    assert [item.quote for item in Evidence.objects.filter(memory=memory)] == ["two nights"]


def test_message_merged_with_one_deleted_during_model_call_is_written_later(scenario, claude):
    scenario.create_message(scenario.dm, "oops")
    scenario.create_message(scenario.dm, "by train")
    claude.enqueue_responses(
        lambda request: delete_first_message() or merge_all_messages(request), make_default_job_response
    )
    write_diaries([DAY])
    write_diaries([DAY])

    assert get_line_texts() == ["owner: by train"]

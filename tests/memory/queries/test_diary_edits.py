import pytest
from django.utils import timezone

from memory.models import Audience, DiaryLine
from memory.queries.audience import OWNER_SCOPE, get_conversation_scope
from memory.queries.lookup import format_items
from memory.queries.staleness import StaleMark, Staleness, get_stale_marks
from memory.recall import recall_context
from memory.services.diary import create_diary_line, edit_diary_line
from memory.services.messages import edit_message
from tests.scenario import generate_reply


@pytest.fixture
def messages(scenario):
    return [scenario.create_message(scenario.family, text) for text in ("The hotel is in Kyoto", "by train")]


@pytest.fixture
def line(scenario, messages):
    return create_diary_line(
        timezone.localdate(),
        "A hotel in Kyoto, by train.",
        messages,
        origin=DiaryLine.Origin.WRITTEN,
        audience=Audience.get_or_create_for_sources([scenario.family.pk]),
    )


def get_marks(messages, scope=OWNER_SCOPE):
    marks = get_stale_marks(messages, timezone.localdate(), scope)
    return [marks.get(message.ref) for message in messages]


def test_message_with_corrected_fact_points_to_edited_line(messages, line):
    edit_diary_line(line, "A hotel in Nara, by train.")

    assert get_marks(messages) == [StaleMark(Staleness.DIARY_EDITED, edited_lines=(line,)), None]
    context = recall_context("Kyoto", OWNER_SCOPE).context
    assert f"(diary edited) (owner's version: {line.ref}) The hotel is in Kyoto" in context
    assert (
        f", owner's version {line.ref}, DIARY EDITED]"
        in format_items(messages, OWNER_SCOPE, 999)[messages[0]]
    )


def test_added_detail_is_not_reported_as_correction(scenario, claude, messages, line):
    edit_diary_line(line, "A hotel in Kyoto, by train, with breakfast.", audience=line.audience)
    generate_reply(scenario.create_message(scenario.family, "Where do we stay?"))

    assert {mark.staleness for mark in get_marks(messages)} == {Staleness.DIARY_EDITED}
    assert (
        f"edited the diary line about {messages[0].ref} (owner's version: {line.ref})"
        in claude.last_request_text
    )
    assert "has since ended or been corrected" not in claude.last_request_text


def test_mark_does_not_point_to_line_outside_scope(scenario, messages, line):
    edit_diary_line(line, "A hotel in Nara, by train.", audience=Audience.get_owner_only())

    assert get_marks(messages, get_conversation_scope(scenario.family))[0] == StaleMark(Staleness.UNCONFIRMED)


def test_saving_unchanged_text_marks_no_message(messages, line):
    edit_diary_line(line, line.text, audience=Audience.get_everyone())

    assert get_marks(messages) == [None, None]


def test_text_assigned_by_model_form_is_compared_with_stored_text(messages, line):
    line.text = "A hotel in Nara, by train."
    edit_diary_line(line, line.text)

    assert get_marks(messages)[0].edited_lines == (line,)


def test_editing_message_after_its_line_removes_mark(messages, line):
    edit_diary_line(line, "A hotel in Nara, by train.")
    edit_message(messages[0].key, "The hotel is in Osaka")

    assert get_marks(messages) == [None, None]

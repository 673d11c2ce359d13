"""A shared memory that is replaced or ended in private is absent for its readers, with no sign of when or why."""

import datetime as dt

import pytest

from memory.queries.audience import OWNER_SCOPE, derive_audience, get_conversation_scope
from memory.queries.lookup import format_items, get_item_context
from memory.queries.staleness import StaleMark, Staleness, get_stale_marks
from memory.recall import recall_context
from memory.services.candidates import promote_candidate, propose_candidate, supersede_candidate
from memory.services.diary import create_diary_line
from memory.services.evidence import build_evidence
from memory.services.memories import correct_memory, create_memory, edit_memory, expire_memory, replace_memory
from memory.services.memory_history import undo_last_change
from memory.utils.errors import ApplicationError
from tests.fakes.claude import make_tool_call
from tests.scenario import generate_reply

PRIVATE_CHANGES = {
    "corrected": lambda memory: correct_memory(memory, "The owner was fired."),
    "expired": expire_memory,
    "end_date_edited": lambda memory: edit_memory(memory, applies_until=dt.date(2027, 1, 8)),
}


@pytest.fixture
def source(scenario, set_time):
    set_time("2027-01-04 10:00")
    return scenario.create_message(scenario.family, "I work at Acme")


@pytest.fixture
def memory(source, set_time):
    evidence = [build_evidence(source, source.text)]
    memory = create_memory("The owner works at Acme.", audience=derive_audience([source]), evidence=evidence)
    set_time("2027-01-09 10:00")
    return memory


@pytest.mark.parametrize("change", PRIVATE_CHANGES)
def test_privately_changed_memory_is_absent_and_its_sources_are_unconfirmed(
    scenario, claude, source, memory, set_time, change
):
    create_diary_line(source.day, "Works at Acme.", [source], audience=memory.audience)
    PRIVATE_CHANGES[change](memory)
    set_time("2027-01-20 10:00")
    generate_reply(scenario.create_message(scenario.family, "Does he work at Acme?", author=scenario.partner))

    assert memory.text not in claude.last_request_text
    context_text = claude.requests[-1]["messages"][-1]["content"][-1]["text"]
    assert f"Unconfirmed: {source.ref}." in context_text
    assert "(unconfirmed) Works at Acme." in context_text
    assert not [word for word in ("ended", "outdated", "01-08", "01-09", "fired") if word in context_text]
    scope = get_conversation_scope(scenario.family)
    with pytest.raises(ApplicationError):
        get_item_context(scope, memory.ref)
    assert format_items([source], scope, 1000)[source].endswith("UNCONFIRMED] owner: I work at Acme")
    assert memory in recall_context("Acme?", OWNER_SCOPE).items


@pytest.mark.parametrize("day", [5, 8, 9, 30])
def test_mark_does_not_depend_on_the_day_asked_about(scenario, source, memory, day):
    correct_memory(memory, "The owner was fired.")

    marks = get_stale_marks([source], dt.date(2027, 1, day), get_conversation_scope(scenario.family))
    assert marks == {source.ref: StaleMark(Staleness.UNCONFIRMED)}


def test_upcoming_private_replacement_leaves_no_sign(scenario, source, memory):
    scope = get_conversation_scope(scenario.family)
    expected_context = recall_context("Acme?", scope).context
    audience = derive_audience([], scenario.dm)
    replace_memory(memory, "Unemployed.", audience=audience, applies_from=dt.date(2027, 3, 1))

    scope = get_conversation_scope(scenario.family)
    assert memory.text in expected_context
    assert recall_context("Acme?", scope).context == expected_context
    assert get_stale_marks([source], dt.date(2027, 3, 2), scope) == {}


def test_privately_superseded_candidate_leaves_its_source_unconfirmed(scenario, source):
    evidence = [build_evidence(source, source.text)]
    candidate = propose_candidate("Works at Acme.", audience=derive_audience([source]), evidence=evidence)
    supersede_candidate(candidate, create_memory("The owner was fired."))

    marks = get_stale_marks([source], source.day, get_conversation_scope(scenario.family))
    assert marks == {source.ref: StaleMark(Staleness.UNCONFIRMED)}


@pytest.mark.parametrize("cause", ["chat", "proposal"])
def test_memory_ended_in_its_conversation_is_marked_as_ended(scenario, claude, source, memory, cause):
    if cause == "chat":
        claude.enqueue_responses(make_tool_call("expire", id=memory.ref, quote="I left Acme"))
        generate_reply(scenario.create_message(scenario.family, "I left Acme"))
    else:
        promote_candidate(
            propose_candidate(memory.text, audience=memory.audience, replaces=memory, expires_target=True)
        )

    scope = get_conversation_scope(scenario.family)
    assert scope.allows(memory)
    assert get_stale_marks([source], dt.date(2027, 1, 9), scope) == {source.ref: StaleMark(Staleness.ENDED)}


def test_undoing_or_sharing_the_correction_restores_the_memory(scenario, memory):
    replacement = correct_memory(memory, "The owner works at Initech.")
    edit_memory(replacement, audience=memory.audience)
    assert get_conversation_scope(scenario.family).allows(memory)

    undo_last_change(replacement)
    assert not get_conversation_scope(scenario.family).allows(memory)

    undo_last_change(memory)
    assert get_conversation_scope(scenario.family).allows(memory)

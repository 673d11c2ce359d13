import datetime as dt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.models import Audience, Memory, MemoryStatus
from memory.queries.review import get_due_memories
from memory.services.memories import (
    confirm_memory,
    create_memory,
    edit_memory,
    expire_memory,
    extend_memory,
    flag_for_review,
    replace_memory,
)
from memory.services.memory_history import undo_last_change
from memory.services.memory_validation import ConfirmationRequiredError
from memory.utils.errors import ApplicationError

TODAY = dt.date(2027, 1, 5)


@pytest.fixture(autouse=True)
def current_time(set_time):
    set_time("2027-01-05 10:00")


def test_create_memory_sets_review_date_for_decision_but_not_for_fact():
    assert create_memory("Deploy on Fridays", kind="decision").review_on == TODAY + dt.timedelta(30)
    assert create_memory("The cat is called Tama").review_on is None


def test_confirmed_memory_is_due_again_after_extension(set_time):
    memory = create_memory("Away", applies_until=TODAY)
    confirm_memory(memory)
    assert not get_due_memories()
    extend_memory(memory)
    set_time("2027-01-11 10:00")
    assert list(get_due_memories()) == [memory]


def test_undo_last_change_reverts_history_in_reverse_order():
    memory = create_memory("Tea")
    edit_memory(memory, text="Green tea", pinned=True)
    expire_memory(memory)
    assert undo_last_change(memory).get_status() == MemoryStatus.IN_FORCE
    assert (undo_last_change(memory).text, memory.pinned) == ("Tea", False)
    assert undo_last_change(memory) is None
    assert not Memory.objects.exists()


def test_undo_last_change_restores_replaced_memory_from_either_version():
    original = create_memory("Two nights")
    for undo_on_original in (False, True):
        replacement = replace_memory(original, "Three nights")
        undo_last_change(original if undo_on_original else replacement)
        assert list(Memory.objects.all()) == [original]
        assert list(Memory.objects.in_force()) == [original]


def test_edit_memory_requires_confirmation_to_widen_sensitive_memory():
    memory = create_memory("Takes insulin", sensitivity="health")
    with pytest.raises(ConfirmationRequiredError):
        edit_memory(memory, audience=Audience.get_everyone())
    assert edit_memory(memory, audience=Audience.get_everyone(), confirmed=True).audience.key == "everyone"


@pytest.mark.parametrize(
    "arguments",
    [{"text": " "}, {"text": "x" * 1001}, {"text": "x", "applies_until": dt.date.min}],
    ids=["blank_text", "text_too_long", "past_end_date"],
)
def test_create_memory_raises_when_input_is_invalid(arguments):
    with pytest.raises(ApplicationError):
        create_memory(**arguments)


nearby_days = st.integers(-3, 3).map(lambda offset: TODAY + dt.timedelta(offset))


@given(nearby_days, st.none() | nearby_days, st.none() | nearby_days, nearby_days)
def test_in_force_agrees_with_get_status(applies_from, applies_until, replaced_on, day):
    memory = Memory.objects.create(
        text="x",
        audience=Audience.get_owner_only(),
        applies_from=applies_from,
        applies_until=applies_until,
        replaced_on=replaced_on,
    )
    expected = applies_from <= day <= (applies_until or day) and not (replaced_on and replaced_on <= day)
    assert Memory.objects.in_force(day).contains(memory) == expected
    assert (memory.get_status(day) == MemoryStatus.IN_FORCE) == expected


def test_memory_stays_in_force_until_its_postponed_replacement_starts(set_time):
    set_time("2027-01-04 10:00")
    memory = create_memory("Lives in Tokyo")
    upcoming_memory = replace_memory(memory, "Lives in Osaka", applies_from=dt.date(2027, 4, 1))
    postponed_memory = replace_memory(upcoming_memory, "Lives in Kyoto", applies_from=dt.date(2027, 5, 1))
    assert Memory.objects.in_force(dt.date(2027, 4, 30)).get() == memory
    assert Memory.objects.in_force(dt.date(2027, 5, 1)).get() == postponed_memory
    undo_last_change(postponed_memory)
    assert Memory.objects.in_force(dt.date(2027, 4, 1)).get() == upcoming_memory


def test_memory_stays_in_force_when_its_upcoming_replacement_is_canceled(set_time):
    set_time("2027-01-04 10:00")
    memory = create_memory("Lives in Tokyo")
    expire_memory(replace_memory(memory, "Lives in Osaka", applies_from=dt.date(2027, 4, 1)))
    assert Memory.objects.in_force(dt.date(2027, 4, 1)).get() == memory


def test_replacement_does_not_inherit_review_condition_that_was_met():
    memory = create_memory("Wash by hand", review_condition="the machine is repaired")
    reworded_memory = replace_memory(memory, "Wash wool by hand")
    assert reworded_memory.review_condition == memory.review_condition
    flag_for_review(reworded_memory, "Its condition is met.")
    assert replace_memory(reworded_memory, "Use the machine").review_condition == ""

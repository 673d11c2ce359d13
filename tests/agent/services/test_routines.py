import datetime as dt

import pytest

from agent.models import MuteKind, Routine
from agent.services.routines import (
    create_routine,
    delete_routine,
    mute_routine,
    unmute_routine,
)
from memory.models import Memory
from memory.services.memories import correct_memory, replace_memory, supersede_memory
from memory.services.memory_history import undo_last_change
from memory.utils.errors import ApplicationError
from tests.scenario import parse_local_time


@pytest.fixture(autouse=True)
def set_time_to_monday(set_time):
    set_time("2027-01-04 10:00")


@pytest.mark.parametrize(
    "schedule",
    [
        {},
        {"cron": "0 7 * * *", "interval": dt.timedelta(hours=1)},
        {"cron": "every morning"},
        {"cron": "0 0 30 2 *"},
        {"cron": "* * * * * *"},
        {"cron": "R 7 * * *"},
        {"cron": "0 7 * * *", "time_zone": "../Tokyo"},
        {"interval": dt.timedelta(seconds=5)},
        {"once_at": dt.datetime(2026, 1, 1, tzinfo=dt.UTC)},
    ],
)
def test_create_routine_raises_for_invalid_schedule(schedule):
    with pytest.raises(ApplicationError):
        create_routine("x", "x", **schedule)


@pytest.fixture
def routine(set_time_to_monday):
    return create_routine("News", "What is new?", cron="0 7 * * *")


def mute_days(routine, first_day, last_day, kind=MuteKind.PAUSE):
    """Mute `routine` between two days of January 2027. `last_day` can be None."""
    return mute_routine(
        routine,
        kind,
        applies_from=dt.date(2027, 1, first_day),
        applies_until=last_day and dt.date(2027, 1, last_day),
    )


def get_muted_days(routine):
    periods = routine.get_current_mute_periods()
    return [(period.first_day.day, period.last_day and period.last_day.day) for period in periods]


@pytest.mark.parametrize("kind", MuteKind)
def test_routines_with_same_name_and_schedule_have_separate_mutes(routine, kind):
    other_routine = create_routine(routine.name, routine.prompt, cron=routine.cron)
    mute_days(routine, 4, 8, kind)
    mute_days(other_routine, 4, 8, kind)
    unmute_routine(routine, kind)
    assert list(map(get_muted_days, Routine.objects.all())) == [[], [(4, 8)]]


@pytest.mark.parametrize("kind", MuteKind)
def test_later_mute_keeps_current_one_and_unmute_ends_them_in_order(routine, kind):
    mute_days(routine, 4, 6, kind)
    mute_days(routine, 11, 17, kind)
    assert get_muted_days(routine) == [(4, 6), (11, 17)]
    unmute_routine(routine, kind)
    assert get_muted_days(routine) == [(11, 17)]
    unmute_routine(routine, kind)
    assert get_muted_days(routine) == []


@pytest.mark.parametrize("first_day", [4, 11])
def test_pause_replaces_one_with_same_start_and_undo_restores_it(routine, first_day):
    mute_days(routine, first_day, None)
    replacement = mute_days(routine, first_day, 15)
    assert get_muted_days(routine) == [(first_day, 15)]
    undo_last_change(replacement)
    assert get_muted_days(routine) == [(first_day, None)]


def test_pause_follows_reworded_memory_but_not_one_that_lifts_it(routine):
    reworded_memory = correct_memory(mute_days(routine, 4, 8), "No news this week")
    assert get_muted_days(routine) == [(4, 8)]
    replace_memory(reworded_memory, "Send the news again", applies_from=dt.date(2027, 1, 7))
    assert get_muted_days(routine) == [(4, 6)]


def test_pause_does_not_take_dates_of_failure_mute_that_supersedes_it(routine):
    supersede_memory(mute_days(routine, 4, 8), mute_days(routine, 4, None, MuteKind.FAILURES))
    assert not routine.is_paused


@pytest.mark.parametrize("schedule", [{"cron": "0 10 * * *"}, {"interval": dt.timedelta(days=1)}])
def test_next_due_time_skips_adjacent_pauses(schedule):
    routine = create_routine("News", "What is new?", **schedule)
    mute_days(routine, 5, 6)
    mute_days(routine, 7, 8)
    due_at = routine.get_next_due_time(parse_local_time("2027-01-04 11:00"))
    assert due_at.replace(second=0, microsecond=0) == parse_local_time("2027-01-09 10:00")


@pytest.mark.parametrize("last_day", [None, dt.date.max])
def test_next_due_time_is_none_for_pause_without_reachable_end(routine, last_day):
    mute_routine(routine, MuteKind.PAUSE, applies_until=last_day)
    assert routine.get_next_due_time(parse_local_time("2027-01-04 11:00")) is None


def test_imported_routine_must_be_resumed_before_it_gets_a_pause():
    routine = create_routine("News", "What is new?", cron="0 7 * * *", paused_on_import=True)
    with pytest.raises(ApplicationError, match="Resume it first"):
        mute_days(routine, 4, 8)
    unmute_routine(routine, MuteKind.PAUSE)
    assert not Routine.objects.get().is_paused


def test_delete_routine_expires_its_mutes(routine):
    mute_days(routine, 4, None)
    mute_days(routine, 11, None, MuteKind.FAILURES)
    delete_routine(routine)
    assert not Memory.objects.in_force_or_upcoming().exists()

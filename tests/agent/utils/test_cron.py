import datetime as dt
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from agent.utils import cron

TICK_INTERVAL = dt.timedelta(minutes=10)
TICK_COUNT = dt.timedelta(days=3) // TICK_INTERVAL


def collect_occurrences(expression, zone, start_date):
    """Return the occurrences in three days from `start_date`, and assert that both directions agree on them."""
    start = dt.datetime.fromisoformat(start_date).replace(tzinfo=zone).astimezone(dt.UTC)
    ticks = [start + TICK_INTERVAL * index for index in range(TICK_COUNT)]
    last_occurrences = {
        due_at for now in ticks if (due_at := cron.get_last_occurrence(expression, zone, now)) > start
    }
    next_occurrences = {
        due_at for now in ticks if (due_at := cron.get_next_occurrence(expression, zone, now)) <= ticks[-1]
    }
    assert last_occurrences == next_occurrences
    return sorted(last_occurrences)


@pytest.mark.parametrize(
    ("zone_name", "start_date", "expression", "expected"),
    [
        ("Europe/Helsinki", "2027-03-27", "0 3 * * *", ["27 03:00", "28 04:00", "29 03:00"]),
        ("Europe/Helsinki", "2027-10-30", "0 3 * * *", ["30 03:00", "31 03:00", "01 03:00"]),
        ("America/New_York", "2027-03-13", "30 2 * * *", ["13 02:30", "14 03:30", "15 02:30"]),
        ("America/New_York", "2027-11-06", "30 1 * * *", ["06 01:30", "07 01:30", "08 01:30"]),
        ("Australia/Lord_Howe", "2027-10-02", "0 7 * * *", ["02 07:00", "03 07:00", "04 07:00"]),
    ],
)
def test_daily_expression_occurs_once_per_day_across_dst_transition(
    zone_name, start_date, expression, expected
):
    zone = ZoneInfo(zone_name)
    occurrences = collect_occurrences(expression, zone, start_date)
    assert [f"{due_at.astimezone(zone):%d %H:%M}" for due_at in occurrences] == expected


@pytest.mark.parametrize("start_date", ["2027-03-13", "2027-11-06"])
def test_hourly_expression_keeps_its_interval_across_dst_transition(start_date):
    occurrences = collect_occurrences("*/20 * * * *", ZoneInfo("America/New_York"), start_date)
    assert {later - earlier for earlier, later in pairwise(occurrences)} == {dt.timedelta(minutes=20)}

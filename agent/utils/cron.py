"""Evaluates cron expressions in a time zone, including across daylight saving time transitions.

A local time that a transition skips occurs an hour later. A local time that a transition repeats occurs
once, unless the hour field matches every hour.
"""

import datetime as dt
import re

from croniter import CroniterError, croniter

from memory.utils.dates import ONE_DAY

FIELD_COUNT = 5


def is_valid_expression(expression: str) -> bool:
    """Return whether `expression` has five deterministic fields that match at least one date."""
    # croniter also accepts fields for seconds and years, and R, which is a new random value on every parse.
    if len(expression.split()) != FIELD_COUNT or re.search(r"\b[RH]\b", expression, re.IGNORECASE):
        return False
    try:
        croniter(expression, dt.datetime.now(dt.UTC)).get_next()
    except CroniterError:
        return False
    return True


def get_last_occurrence(expression: str, zone: dt.tzinfo, now: dt.datetime) -> dt.datetime | None:
    """Return the latest occurrence at or before `now`, in UTC."""
    # croniter excludes the start time, so start one second into the current minute.
    start = now.replace(second=1, microsecond=0)
    occurrences = _get_adjacent_occurrences(expression, zone, start, backward=True)
    return max((occurrence for occurrence in occurrences if occurrence <= now), default=None)


def get_next_occurrence(expression: str, zone: dt.tzinfo, now: dt.datetime) -> dt.datetime | None:
    """Return the earliest occurrence after `now`, in UTC."""
    occurrences = _get_adjacent_occurrences(expression, zone, now, backward=False)
    return min((occurrence for occurrence in occurrences if occurrence > now), default=None)


def _get_adjacent_occurrences(
    expression: str, zone: dt.tzinfo, start: dt.datetime, *, backward: bool
) -> list[dt.datetime]:
    """Return the match before or after `start` for each UTC offset that `zone` has within a day of it."""
    utc_start = start.astimezone(dt.UTC)
    offsets = {
        (utc_start + delta).astimezone(zone).utcoffset() or dt.timedelta() for delta in (-ONE_DAY, ONE_DAY)
    }
    iterators = [croniter(expression, (utc_start + offset).replace(tzinfo=None)) for offset in offsets]
    local_times = [
        iterator.get_prev(dt.datetime) if backward else iterator.get_next(dt.datetime)
        for iterator in iterators
    ]
    is_hourly = expression.split()[1] in ("*", "*/1")
    folds = (0, 1) if is_hourly else (0,)
    return [
        local_time.replace(tzinfo=zone, fold=fold).astimezone(dt.UTC)
        for local_time in local_times
        for fold in folds
    ]

"""Calendar arithmetic and ISO 8601 parsing in the owner's time zone."""

import datetime as dt

from django.utils import timezone

ONE_DAY = dt.timedelta(days=1)
MIN_YEAR = 1900


def get_day_start(day: dt.date) -> dt.datetime:
    return timezone.make_aware(dt.datetime.combine(day, dt.time.min))


def get_next_month_start(day: dt.date) -> dt.date:
    return (day.replace(day=1) + 31 * ONE_DAY).replace(day=1)


def parse_date(text: str) -> dt.date:
    """Parse an ISO 8601 date. Raise ValueError if it is malformed or before MIN_YEAR."""
    day = dt.date.fromisoformat(text)
    if day.year < MIN_YEAR:
        raise ValueError(f"year {day.year} is before {MIN_YEAR}")
    return day


def parse_datetime(text: str) -> dt.datetime:
    """Parse an ISO 8601 timestamp, as local time if it has no offset. Raise ValueError if it is invalid.

    The year 9999 is invalid too, because converting it to another time zone can overflow.
    """
    timestamp = dt.datetime.fromisoformat(text.strip().upper())
    if not MIN_YEAR <= timestamp.year < dt.MAXYEAR:
        raise ValueError(f"year {timestamp.year} is not between {MIN_YEAR} and {dt.MAXYEAR - 1}")
    return timestamp if timestamp.tzinfo else timezone.make_aware(timestamp)

"""Round-trip properties: a formatted date parses back to that date, whatever the current day is."""

import datetime as dt

from hypothesis import given
from hypothesis import strategies as st

from memory.nlp.date_parser import find_periods

DATES = st.dates(dt.date(2024, 1, 1), dt.date(2033, 1, 1))
FORMATS_WITH_YEAR = ["{0.year}年{0.month}月{0.day}日", "{0:%F}", "{0.year}/{0.month}/{0.day}"]
FORMATS_WITHOUT_YEAR = ["{0.month}月{0.day}日", "{0:%B} {0.day}"]


def find_date_ranges(phrase, today):
    return [(period.first_day, period.last_day) for period in find_periods(phrase.lower(), today)]


@given(DATES, DATES, st.sampled_from(FORMATS_WITH_YEAR))
def test_find_periods_resolves_full_date_on_any_day(day, today, date_format):
    assert find_date_ranges(date_format.format(day), today) == [(day, day)]


@given(DATES, st.integers(0, 364), st.sampled_from(FORMATS_WITHOUT_YEAR))
def test_find_periods_resolves_date_without_year_to_latest_occurrence(day, days_later, date_format):
    assert find_date_ranges(date_format.format(day), day + dt.timedelta(days_later)) == [(day, day)]

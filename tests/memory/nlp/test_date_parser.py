import datetime as dt

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory.nlp.date_parser import Period, find_periods

WEDNESDAY = dt.date(2026, 9, 16)


@pytest.mark.parametrize(
    ("text", "expected_days"),
    [
        ("昨日の話", "2026-09-15"),
        ("一昨日", "2026-09-14"),
        ("おとといは", "2026-09-14"),
        ("明後日", "2026-09-18"),
        ("the day before yesterday", "2026-09-14"),
        ("先週の金曜", "2026-09-11"),
        ("先々週の月曜日", "2026-08-31"),
        ("月曜に", "2026-09-14"),
        ("last Friday", "2026-09-11"),
        ("Tuesday last week", "2026-09-08"),
        ("3日前", "2026-09-13"),
        ("十二日前", "2026-09-04"),
        ("two days ago", "2026-09-14"),
        ("8月12日", "2026-08-12"),
        ("八月十二日", "2026-08-12"),
        ("去年の8月12日", "2025-08-12"),
        ("8/12に", "2026-08-12"),
        ("12/24", "2025-12-24"),
        ("2024-02-29", "2024-02-29"),
        ("先月の3日", "2026-08-03"),
        ("on May 3, 2023", "2023-05-03"),
        ("the 1st of August", "2026-08-01"),
        ("先週", "2026-09-07 2026-09-13"),
        ("先週末", "2026-09-12 2026-09-13"),
        ("先月", "2026-08-01 2026-08-31"),
        ("2月下旬", "2026-02-21 2026-02-28"),
        ("in May", "2026-05-01 2026-05-31"),
        ("in May last year", "2025-05-01 2025-05-31"),
        ("last March", "2026-03-01 2026-03-31"),
        ("June 2023", "2023-06-01 2023-06-30"),
        ("2週間前", "2026-08-30 2026-09-05"),
        ("ここ3日", "2026-09-13 2026-09-16"),
        ("去年の冬", "2025-12-01 2026-02-28"),
        ("last summer", "2026-06-01 2026-08-31"),
        ("last year", "2025-01-01 2025-12-31"),
    ],
)
def test_find_periods_resolves_phrase_to_range_of_days(text, expected_days):
    [period] = find_periods(text, WEDNESDAY)
    assert str(period.first_day) == expected_days.split()[0]
    assert str(period.last_day) == expected_days.split()[-1]


@pytest.mark.parametrize(
    "text",
    ["May I come in?", "2月30日", "13/45", "/srv/1/2/log", "毎週金曜", "3ヶ月かかる", "きょうだい", "2泊3日"],
)
def test_find_periods_ignores_text_that_only_resembles_date(text):
    assert not list(find_periods(text, WEDNESDAY))


PHRASE_FRAGMENTS = [
    *"0129/-年月日週曜金前先今来昨一十の末冬 ",
    "last ",
    "next ",
    "may",
    "year",
    "999",
    "2026",
    "きょう",
    " ago",
]


@given(st.lists(st.sampled_from(PHRASE_FRAGMENTS), max_size=8).map("".join), st.dates())
def test_find_periods_returns_valid_ranges_for_any_text_and_day(text, today):
    assert all(period.first_day <= period.last_day for period in find_periods(text, today))
    # `text` may name no period, so also check that a known date after it is found.
    leap_day = dt.date(2024, 2, 29)
    expected = Period(leap_day, leap_day, "2024-02-29", is_relative=False)
    assert expected in list(find_periods(f"{text}, 2024-02-29", today))

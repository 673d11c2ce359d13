"""The tests run in Asia/Tokyo, which is UTC+9."""

import datetime as dt

import pytest
from django.utils import timezone

from memory.utils.dates import get_day_start, get_next_month_start, parse_date, parse_datetime


def test_get_day_start_returns_local_midnight():
    assert get_day_start(dt.date(2027, 1, 5)).isoformat() == "2027-01-05T00:00:00+09:00"


def test_get_day_start_uses_offset_of_each_day_across_daylight_saving_change():
    with timezone.override("America/New_York"):
        assert get_day_start(dt.date(2027, 3, 14)).isoformat() == "2027-03-14T00:00:00-05:00"
        assert get_day_start(dt.date(2027, 3, 15)).isoformat() == "2027-03-15T00:00:00-04:00"


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        (dt.date(2027, 1, 1), dt.date(2027, 2, 1)),
        (dt.date(2027, 1, 31), dt.date(2027, 2, 1)),
        (dt.date(2027, 2, 1), dt.date(2027, 3, 1)),
        (dt.date(2028, 2, 29), dt.date(2028, 3, 1)),
        (dt.date(2027, 12, 31), dt.date(2028, 1, 1)),
    ],
    ids=str,
)
def test_get_next_month_start_returns_first_day_of_next_month(day, expected):
    assert get_next_month_start(day) == expected


@pytest.mark.parametrize("day", [dt.date(1900, 1, 1), dt.date(2028, 2, 29), dt.date.max], ids=str)
def test_parse_date_accepts_iso_dates_from_min_year(day):
    assert parse_date(day.isoformat()) == day


@pytest.mark.parametrize("text", ["", "soon", "2027-02-29", "2027/01/05", "2027-01-05T10:00"])
def test_parse_date_raises_when_text_is_malformed(text):
    with pytest.raises(ValueError):
        parse_date(text)


def test_parse_date_raises_before_min_year():
    with pytest.raises(ValueError, match="year 1899 is before 1900"):
        parse_date("1899-12-31")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("2027-01-05 10:00", "2027-01-05T10:00:00+09:00", id="local_time"),
        pytest.param("2027-01-05", "2027-01-05T00:00:00+09:00", id="date_only"),
        pytest.param("2027-01-05T10:00:00-05:00", "2027-01-05T10:00:00-05:00", id="offset"),
        pytest.param(" 2027-01-05t10:00:00z\n", "2027-01-05T10:00:00+00:00", id="lowercase_and_whitespace"),
        pytest.param("1900-01-01T00:00Z", "1900-01-01T00:00:00+00:00", id="first_year"),
        pytest.param("9998-12-31T23:59Z", "9998-12-31T23:59:00+00:00", id="last_year"),
    ],
)
def test_parse_datetime_returns_aware_datetime(text, expected):
    assert parse_datetime(text).isoformat() == expected


@pytest.mark.parametrize("text", ["", "soon", "2027-01-05 25:00"])
def test_parse_datetime_raises_when_text_is_malformed(text):
    with pytest.raises(ValueError):
        parse_datetime(text)


@pytest.mark.parametrize("text", ["1899-12-31T23:59Z", "9999-01-01T00:00Z"])
def test_parse_datetime_raises_when_year_is_out_of_range(text):
    with pytest.raises(ValueError, match="is not between 1900 and 9998"):
        parse_datetime(text)

"""Finds the date in a file name, path or heading. An ambiguous form such as 01-02-2024 does not match."""

import datetime as dt
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from memory.utils.text import normalize_unicode

MONTH_ABBREVIATIONS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
REIWA_YEAR_OFFSET = 2018

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH = r"(?P<month>\d\d?)"
_DAY = r"(?P<day>\d\d?)"
_MMDD = r"(?P<month>\d\d)(?P<day>\d\d)"
_MONTH_NAME = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_ORDINAL = r"(?:st|nd|rd|th)?"
# Words and punctuation that can accompany a date without adding a topic.
_FILLER = (
    r"の?(?:日記|日報|日誌|記録|メモ)|[月火水木金土日](?:曜日?)?|daily|diary|journal|notes?|log|memory"
    r"|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|[^\w/]|_"
)
# The day must be in the name of the file or of its parent directory.
_PATH_END = r"(?!\d)[^/]*(?:/[^/]+)?$"
# In a month's directory, 30-thu.md is a day, but 1on1.md and 10-tips.md are not.
_FILLER_PATH_END = rf"(?:日[^/]*|{_ORDINAL}(?:{_FILLER})*+)(?:/[^/]+)?$"

FULL_DATE_PATTERNS = (
    rf"(?<!\d){_YEAR}(?P<separator>[-/._ ]){_MONTH}(?P=separator){_DAY}(?!\d)",  # 2024-05-30
    rf"(?:{_YEAR}|令和(?P<reiwa>\d\d?))年 ?{_MONTH}月 ?{_DAY}日",  # 2024年5月30日
    rf"(?<![\da-f]){_YEAR}{_MMDD}(?:\d{{4}}|\d{{6}})?(?![\da-f])",  # 20240530, but not inside a hash
    rf"\b{_MONTH_NAME} {_DAY}{_ORDINAL},? {_YEAR}\b",  # May 30th, 2024
    rf"\b{_DAY}{_ORDINAL}[ -]{_MONTH_NAME},?[ -]{_YEAR}\b",  # 30 May 2024
)
MONTH_DAY_PATTERNS = (
    rf"^{_MONTH}月 ?{_DAY}日",  # 5月30日
    rf"^{_MONTH}/{_DAY}(?![\d/])",  # 5/30
    rf"^{_MONTH_NAME} {_DAY}{_ORDINAL}\b",  # May 30th
)
PATH_PATTERNS = (
    rf"/{_YEAR}年?[-/]{_MONTH}(?:月|[-_ ][a-z]+)?-{_DAY}{_PATH_END}",  # 2024-05-30/standup
    rf"/{_YEAR}(?:年/?|[-/]){_MONTH}(?:月|[-_ ][a-z]+)?/{_DAY}{_FILLER_PATH_END}",  # 2024/05-May/30
    rf"/{_YEAR}(?:年/?|[-/]){_MONTH}月?/(?P=month)[-月]?(?P<day>\d\d){_PATH_END}",  # 2024/05/0530
    rf"/{_YEAR}年?/{_MONTH}月{_DAY}日{_PATH_END}",  # 2024/5月30日
    rf"/{_YEAR}/{_MONTH_NAME}/{_DAY}{_FILLER_PATH_END}",  # 2024/May/30
    rf"/{_YEAR}/{_MMDD}{_PATH_END}",  # 2024/0530
    rf"/{_YEAR}(?P<month>\d\d)/?(?P<day>\d\d)(?:/[^/]+)?$",  # 202405/30
)


def find_date_in_text(text: str, default_year: int | None = None) -> dt.date | None:
    """Return the date in `text`. A month and day with no year match only if `default_year` is given."""
    patterns = FULL_DATE_PATTERNS + (MONTH_DAY_PATTERNS if default_year else ())
    return _find_date(patterns, text, default_year)


def find_date_in_path(path: Path) -> dt.date | None:
    return _find_date(PATH_PATTERNS, path.with_suffix("").as_posix())


def find_year_in_path(path: Path) -> int | None:
    """Return the year in the last three parts of `path`, for a file that covers a month or a year."""
    years = re.findall(rf"/{_YEAR}(?:\d\d)?(?!\d)", "/" + "/".join(path.parts[-3:]))
    return int(years[-1]) if years else None


@lru_cache
def is_date_heading(heading: str) -> bool:
    """Return whether `heading` has only a date and filler words, as in 2026年2月20日(金)の日記."""
    remainder = normalize_unicode(heading).casefold()
    for pattern in FULL_DATE_PATTERNS + MONTH_DAY_PATTERNS:
        remainder = re.sub(pattern, "", remainder)
    return not re.sub(f"{_FILLER}|/", "", remainder)


def _find_date(patterns: tuple[str, ...], text: str, default_year: int | None = None) -> dt.date | None:
    """Return the date from the first of `patterns` whose match is a valid date."""
    text = normalize_unicode(text).casefold()
    for pattern in patterns:
        if match := re.search(pattern, text):
            groups = match.groupdict()
            year = REIWA_YEAR_OFFSET + int(groups["reiwa"]) if groups.get("reiwa") else groups.get("year")
            with suppress(ValueError):
                return dt.date(
                    int(year or default_year or 0), _parse_month(groups["month"]), int(groups["day"])
                )
    return None


def _parse_month(month: str) -> int:
    return int(month) if month.isdecimal() else MONTH_ABBREVIATIONS.index(month[:3]) + 1

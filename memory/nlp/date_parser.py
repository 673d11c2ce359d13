"""Resolve Japanese and English date phrases to ranges of days. Weeks start on Monday."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from dateutil.relativedelta import relativedelta

from memory.utils.dates import ONE_DAY

DAY_TERM_PREFIX = "§"
DateRange = tuple[date, date]  # inclusive
# Takes a match of its pattern in DATE_RULES, and today's date.
Resolver = Callable[[re.Match[str], date], DateRange]


@dataclass(frozen=True)
class Period:
    """The inclusive range of days that `phrase` names."""

    first_day: date
    last_day: date
    phrase: str
    # True for a phrase like "yesterday" that, unlike "August 12", names another day in an older text.
    is_relative: bool

    @property
    def is_single_day(self) -> bool:
        return self.first_day == self.last_day


def _enumerate_synonyms(groups: str, start: int = 0) -> dict[str, int]:
    """Map each word to the index of its group, from `start`: "a|b c" gives {"a": 0, "b": 0, "c": 1}."""
    return {word: number for number, group in enumerate(groups.split(), start) for word in group.split("|")}


def _build_alternation(words: dict[str, int]) -> str:
    """Return a regex that matches any of `words`, longest first. An underscore matches a space."""
    return "|".join(sorted(words, key=len, reverse=True)).replace("_", " ")


MONTHS = _enumerate_synonyms(
    "january|jan february|feb march|mar april|apr may june|jun july|jul august|aug "
    "september|sept|sep october|oct november|nov december|dec",
    start=1,
)
WEEKDAYS = _enumerate_synonyms(
    "monday|月 tuesday|火 wednesday|水 thursday|木 friday|金 saturday|土 sunday|日"
)
DAY_OFFSETS = _enumerate_synonyms(
    "一昨昨日|一昨々日|さきおととい 一昨日|おととい|おとつい|一昨晩|the_day_before_yesterday "
    "昨日|きのう|昨夜|昨晩|ゆうべ|yesterday|last_night "
    "今日|きょう|本日|今朝|今夜|今晩|today|tonight|this_morning|this_evening "
    "明日|あした|tomorrow 明後日|あさって|the_day_after_tomorrow",
    start=-3,
)
STEP_OFFSETS = _enumerate_synonyms("先々|先先|一昨 先|昨|去|last 今|this 来|next 再来", start=-2)
JA_UNITS = {"日": "days", "週": "weeks", "月": "months", "年": "years"}
NUMBER_WORDS = _enumerate_synonyms(
    "一|a|one 二|two 三|three 四|four 五|five 六|six 七|seven 八|eight 九|nine 十|ten", start=1
)
SEASONS = _enumerate_synonyms("spring|春 summer|夏 autumn|fall|秋 winter|冬")
MONTH_PART_DAYS = {"上旬": (1, 10), "初め": (1, 10), "中旬": (11, 20), "下旬": (21, 31), "末": (21, 31)}
# "Two weeks ago" is approximate, so it covers this many days on either side of the exact day.
TOLERANCE_DAYS = {"days": 0, "weeks": 3, "months": 15, "years": 182}

# Regex fragments for DATE_RULES.
NUMBER = r"(?<![\d.一二三四五六七八九十])(?:\d{1,3}|[二三]?十[一二三四五六七八九]?|[一二三四五六七八九])"
YEAR = r"(?P<year>(?:19|20)\d\d)"
JA_YEAR = rf"(?:(?:{YEAR}|(?P<step>一昨|昨|去|今|来))年の?)?"
EN_YEAR = rf"(?:,? (?:of )?(?:{YEAR}|(?P<step>last|this|next) year))?"
EN_MONTH = rf"(?P<month>{_build_alternation(MONTHS)})\b\.?"
EN_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b"
EN_WEEKDAY = r"(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b"
JA_STEP = "(?P<step>先々|先先|再来|先|今|来)"
EN_STEP = r"\b(?P<step>last|this|next)"


def _parse_number(text: str) -> int:
    """Parse digits, a kanji numeral, an English number word or a month name."""
    if text.isdecimal():
        return int(text)
    if "十" in text:
        tens, ones = text.split("十")
        return NUMBER_WORDS.get(tens, 1) * 10 + NUMBER_WORDS.get(ones, 0)
    return (NUMBER_WORDS | MONTHS)[text]


def _parse_unit(text: str) -> str:
    """Return the relativedelta keyword for `text`: "weeks" for "週" or "week"."""
    return JA_UNITS.get(text, f"{text}s")


def _get_calendar_range(day: date, unit: str) -> DateRange:
    """Return the calendar day, week, month or year that contains `day`."""
    first_day = {
        "days": day,
        "weeks": day - timedelta(day.weekday()),
        "months": day.replace(day=1),
        "years": day.replace(month=1, day=1),
    }[unit]
    return first_day, _shift_date(first_day, 1, unit) - ONE_DAY


def _shift_date(day: date, count: int, unit: str) -> date:
    return day + relativedelta(**{unit: count})  # type: ignore[arg-type]


def _build_date(match: re.Match[str], today: date, month: int, day: int = 1) -> date:
    """Return the date in the year that `match` names or, if it names none, the latest one up to `today`."""
    groups = match.groupdict()
    if groups.get("year"):
        return date(int(groups["year"]), month, day)
    if groups.get("step") == "last" and "year" not in match[0]:
        return date(today.year - (month >= today.month), month, day)
    if groups.get("step"):
        return date(today.year + STEP_OFFSETS[groups["step"]], month, day)
    return date(today.year - ((month, day) > (today.month, today.day)), month, day)


def _resolve_calendar_day(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「8月12日」 or "May 3, 2023"."""
    day = _build_date(match, today, _parse_number(match["month"]), _parse_number(match["day"]))
    return day, day


def _resolve_calendar_month(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「2月下旬」 or "in May"."""
    month_start = _build_date(match, today, _parse_number(match["month"]))
    first_day, last_day = _get_calendar_range(month_start, "months")
    start, end = MONTH_PART_DAYS.get(match.groupdict().get("part") or "", (1, 31))
    return first_day.replace(day=start), last_day.replace(day=min(end, last_day.day))


def _resolve_calendar_year(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「2023年」 or "in 2023"."""
    return _get_calendar_range(_build_date(match, today, 1), "years")


def _resolve_time_of_year(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「去年の冬」 or "last summer" to three months. Spring starts on 1 March."""
    first_day = _build_date(match, today, 3 + 3 * SEASONS[match["season"]])
    return first_day, _shift_date(first_day, 3, "months") - ONE_DAY


def _resolve_day_of_month(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「先月の3日」."""
    day = _shift_date(today, STEP_OFFSETS[match["step"]], "months").replace(day=_parse_number(match["day"]))
    return day, day


def _resolve_named_day(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「昨日」 or "tomorrow"."""
    offset = DAY_OFFSETS[match[0].replace(" ", "_")]
    return _get_calendar_range(today + timedelta(offset), "days")


def _resolve_weekday_of_week(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「先週の金曜」 or "next Friday"."""
    offset = 7 * STEP_OFFSETS[match["step"]] + WEEKDAYS[match["weekday"]] - today.weekday()
    return _get_calendar_range(today + timedelta(offset), "days")


def _resolve_latest_weekday(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「金曜」 or "last Friday" to the latest such day before `today`."""
    days_ago = (today.weekday() - WEEKDAYS[match["weekday"]]) % 7 or 7
    return _get_calendar_range(today - timedelta(days_ago), "days")


def _resolve_weekend(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「先週末」 or "this weekend"."""
    _monday, sunday = _get_calendar_range(_shift_date(today, STEP_OFFSETS[match["step"]], "weeks"), "weeks")
    return sunday - ONE_DAY, sunday


def _resolve_calendar_unit(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「先週」 or "next month" to that whole week, month or year."""
    unit = _parse_unit(match["unit"])
    return _get_calendar_range(_shift_date(today, STEP_OFFSETS[match["step"]], unit), unit)


def _resolve_time_ago(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「3日前」 or "two weeks ago" to that day, plus or minus TOLERANCE_DAYS."""
    unit = _parse_unit(match["unit"])
    day = _shift_date(today, -_parse_number(match["count"]), unit)
    tolerance = timedelta(TOLERANCE_DAYS[unit])
    return day - tolerance, day + tolerance


def _resolve_recent_period(match: re.Match[str], today: date) -> DateRange:
    """Resolve 「ここ3日」 or "past two weeks" to a range that ends on `today`."""
    return _shift_date(today, -_parse_number(match["count"]), _parse_unit(match["unit"])), today


# Most specific first: text that one rule matches is hidden from the later rules.
DATE_RULES: list[tuple[str, Resolver]] = [
    (rf"(?<!\d){YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)", _resolve_calendar_day),
    (rf"{JA_YEAR}(?P<month>{NUMBER})月の?(?P<day>{NUMBER})日", _resolve_calendar_day),
    (r"(?<![a-z\d/.])(?P<month>\d\d?)/(?P<day>\d\d?)(?![a-z\d/])", _resolve_calendar_day),
    (rf"\b{EN_DAY} (?:of )?{EN_MONTH}{EN_YEAR}", _resolve_calendar_day),
    (rf"\b{EN_MONTH} (?:the )?{EN_DAY}{EN_YEAR}", _resolve_calendar_day),
    (rf"{JA_STEP}月の?(?P<day>{NUMBER})日", _resolve_day_of_month),
    (rf"{JA_YEAR}(?P<month>{NUMBER})月の?(?P<part>{'|'.join(MONTH_PART_DAYS)})?", _resolve_calendar_month),
    (rf"\b{EN_MONTH},? (?:of )?{YEAR}", _resolve_calendar_month),
    (rf"{EN_STEP} {EN_MONTH}", _resolve_calendar_month),
    (rf"\b(?:in|of|during|since|early|late|mid)[ -]{EN_MONTH}{EN_YEAR}", _resolve_calendar_month),
    (rf"(?:{YEAR}|(?P<step>一昨|昨|去|今))年の?(?P<season>[春夏秋冬])", _resolve_time_of_year),
    (rf"\b(?P<season>spring|summer|autumn|fall|winter) (?:of )?{YEAR}", _resolve_time_of_year),
    (rf"{EN_STEP} (?P<season>spring|summer|autumn|fall|winter)\b", _resolve_time_of_year),
    (rf"{JA_STEP}週の?(?P<weekday>[月火水木金土日])曜日?", _resolve_weekday_of_week),
    (rf"{EN_WEEKDAY} (?:of )?{EN_STEP} week\b", _resolve_weekday_of_week),
    (rf"\b(?P<step>this|next) {EN_WEEKDAY}", _resolve_weekday_of_week),
    ("(?<!毎週)(?P<weekday>[月火水木金土日])曜日?", _resolve_latest_weekday),
    (rf"(?<!every )\b(?:last )?{EN_WEEKDAY}", _resolve_latest_weekday),
    (rf"{JA_STEP}週の?週?末", _resolve_weekend),
    (rf"{EN_STEP} weekend\b", _resolve_weekend),
    (f"(?:{_build_alternation(DAY_OFFSETS)})(?<!べんきょう)(?!だい|かい|りょく)", _resolve_named_day),
    (rf"(?P<count>{NUMBER})[かヶケカヵ]?(?P<unit>[日週月年])間?(?:ほど|くらい|ぐらい)?前", _resolve_time_ago),
    (
        rf"\b(?P<count>\d{{1,3}}|{_build_alternation(NUMBER_WORDS)}) (?P<unit>day|week|month|year)s? ago\b",
        _resolve_time_ago,
    ),
    (
        rf"(?:ここ|この|過去|直近)(?P<count>{NUMBER})[かヶケカヵ]?(?P<unit>[日週月年])間?",
        _resolve_recent_period,
    ),
    (
        rf"\b(?:last|past) (?P<count>\d{{1,3}}|{_build_alternation(NUMBER_WORDS)}) (?P<unit>day|week|month)s\b",
        _resolve_recent_period,
    ),
    (rf"{JA_STEP}(?P<unit>[週月])", _resolve_calendar_unit),
    ("(?P<step>一昨|昨|去|今|再来|来)(?P<unit>年)", _resolve_calendar_unit),
    (rf"{EN_STEP} (?P<unit>week|month|year)\b", _resolve_calendar_unit),
    (rf"(?<!\d){YEAR}年", _resolve_calendar_year),
    (rf"\b(?:in|of|during) {YEAR}\b", _resolve_calendar_year),
]
RELATIVE_RESOLVERS = {
    _resolve_named_day,
    _resolve_day_of_month,
    _resolve_weekday_of_week,
    _resolve_weekend,
    _resolve_time_ago,
    _resolve_recent_period,
    _resolve_calendar_unit,
}
# A prefilter: most messages contain no date, and one search is cheaper than trying every rule.
DATE_HINT_PATTERN = re.compile(
    r"[\d日週月年曜朝夜晩]|きのう|きょう|おと[とつ]い|ゆうべ|あした|あさって|day|tomorrow|night"
    rf"|last|this|next|past|ago|{_build_alternation(MONTHS)}"
)


def find_periods(text: str, today: date) -> Iterator[Period]:
    """Yield the periods that `text` names, with lowercase phrases. `text` must be NFKC-normalized."""
    text = text.lower()
    if not DATE_HINT_PATTERN.search(text):
        return
    for pattern, resolver in DATE_RULES:
        for match in re.finditer(pattern, text):
            text = text.replace(match[0], "\0", 1)
            try:
                first_day, last_day = resolver(match, today)
            except (ValueError, OverflowError):  # An invalid date, such as 13/45.
                continue
            yield Period(first_day, last_day, match[0], is_relative=resolver in RELATIVE_RESOLVERS)


def build_day_terms(periods: list[Period]) -> list[str]:
    """Return an index term for each single-day period, so that "8/12" finds 「明日は歯医者」 sent on 8/11."""
    return [f"{DAY_TERM_PREFIX}{period.first_day:%m%d}" for period in periods if period.is_single_day]

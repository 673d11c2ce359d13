"""Parse a query into a subject, weighted terms, periods and people, or classify it as small talk."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from memory.index.chunking import QUESTION_ENDING_PATTERN
from memory.models import Person
from memory.nlp.date_parser import Period, build_day_terms, find_periods
from memory.nlp.tokenizer import extract_index_terms, extract_query_terms
from memory.recall import patterns
from memory.utils.text import normalize_unicode, sanitize_text

MAX_QUERY_LENGTH = 400
MAX_REMARK_LENGTH = 30
MAX_HISTORY_TURNS = 3
MAX_HISTORY_LENGTH = 120
# The weight of a turn, relative to the turn after it.
HISTORY_DECAY = 0.7
# The limit on the total weight of one turn's terms, however long it is. One word weighs about 1.
MAX_TURN_WEIGHT = 4
# A date with no year that resolves further back probably means the next one, like "22 January" in December.
MAX_YEARLESS_DATE_AGE_DAYS = 270


@dataclass(frozen=True)
class ParsedQuery:
    subject: str  # the text to embed, without the names and dates that would dominate its vector
    term_weights: dict[str, float]
    periods: list[Period]
    person_ids: list[int]
    name_terms: frozenset[str]  # the terms that come from the names of those people
    as_of: Period | None  # the period whose state the query asks about; None for the present
    is_remark: bool = False  # a short statement that asks for nothing
    history_text: str = ""  # the preceding turns, if the query is a follow-up
    history_weight: float = 0  # of `history_text`, relative to `subject`

    @property
    def is_date_only(self) -> bool:
        return bool(self.periods) and not self.subject

    def get_as_of_day(self, today: dt.date) -> dt.date:
        """Return the day on which staleness is evaluated: the day of `as_of` nearest to `today`, or `today`."""
        if not self.as_of:
            return today
        return max(self.as_of.first_day, min(self.as_of.last_day, today))


def parse_query(
    text: str, today: dt.date, recent_turns: Sequence[str], is_explicit_search: bool
) -> ParsedQuery | None:
    """Parse `text`. Return None if it is empty, or if it is small talk and `is_explicit_search` is False."""
    text = _clean_text(text, MAX_QUERY_LENGTH)
    content = _strip_small_talk(text)
    has_small_talk = content != text
    is_request = bool(
        QUESTION_ENDING_PATTERN.search(text)
        or patterns.INFORMATION_REQUEST_PATTERN.search(content)
        or patterns.POLITE_REQUEST_PATTERN.search(text)
    )
    query = _build_query(text, today)
    if extract_query_terms(content) or (query.periods and (is_request or not has_small_talk)):
        is_casual = len(text) <= MAX_REMARK_LENGTH and (
            has_small_talk or bool(patterns.REMARK_PATTERN.search(text))
        )
        query = replace(query, is_remark=is_casual and not (is_explicit_search or is_request))
        return _expand_with_history(query, text, recent_turns)
    if is_explicit_search and text:
        return replace(query, subject=text, term_weights=dict.fromkeys(extract_index_terms(text), 1.0))
    if is_request and recent_turns and re.search(r"\w", content):
        return _expand_with_history(query, text, recent_turns)
    return None


def _clean_text(text: str, max_length: int) -> str:
    """Sanitize and normalize `text`. Over `max_length`, keep its start and end, where the request usually is."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2]} {text[-max_length // 2 :]}"
    # NFKC can expand one character to many.
    return normalize_unicode(sanitize_text(text))[: 2 * max_length]


def _strip_small_talk(text: str) -> str:
    return patterns.SMALL_TALK_PATTERN.sub(" ", text)


def _build_query(text: str, today: dt.date) -> ParsedQuery:
    periods = list(find_periods(text, today))
    text_without_dates = _strip_date_phrases(text, periods)
    person_ids, names, subject = _extract_people(text_without_dates)
    term_weights = dict.fromkeys(build_day_terms(periods), 1.0)
    for period in periods:
        phrase_weight = 0.2 if period.is_relative else 0.5
        phrase_terms = extract_query_terms(period.phrase)
        term_weights |= {term: phrase_weight * weight for term, weight in phrase_terms.items()}
    term_weights |= extract_query_terms(text_without_dates)
    if extract_query_terms(subject).keys() <= patterns.DAY_SUMMARY_TERMS.keys():
        subject = "" if periods else text_without_dates
    return ParsedQuery(
        subject=" ".join(subject.split()),
        term_weights=term_weights,
        periods=periods,
        person_ids=person_ids,
        name_terms=frozenset(extract_query_terms(names)),
        as_of=_find_as_of_period(text, periods, today),
    )


def _strip_date_phrases(text: str, periods: list[Period]) -> str:
    """Remove the phrase of each of `periods` from `text`, with its preposition or particle."""
    for period in periods:
        pattern = rf"(?:\b(?:on|in) )?{re.escape(period.phrase)}[のには]?"
        text = re.sub(pattern, " ", text, flags=re.IGNORECASE)
    return text


def _find_as_of_period(text: str, periods: list[Period], today: dt.date) -> Period | None:
    """Return the only period if `text` asks what applied then: with "as of", or a date in the past tense."""
    if len(periods) != 1:
        return None
    [period] = periods
    if patterns.AS_OF_PATTERN.search(text):
        return period
    is_calendar_date = period.is_single_day and not period.is_relative and re.search(r"\d", period.phrase)
    has_year = re.search(r"\d{4}|年", period.phrase)
    may_be_future = not has_year and (today - period.last_day).days > MAX_YEARLESS_DATE_AGE_DAYS
    if is_calendar_date and patterns.PAST_TENSE_PATTERN.search(text) and not may_be_future:
        return period
    return None


def _extract_people(text: str) -> tuple[list[int], str, str]:
    """Return the ids of the people that `text` names, those names, and `text` without the names.

    A person matches by full name or by its first word.
    """
    person_ids = []
    matched_names = []
    lowercase_text = text.lower()
    for person_id, stored_name in Person.objects.values_list("pk", "name"):
        full_name = normalize_unicode(stored_name)
        for name in {full_name, *full_name.split()[:1]}:
            if name.lower() not in lowercase_text or len(name) < 2 or not extract_query_terms(name):
                continue
            pattern = (
                rf"(?<![a-zァ-ー]){re.escape(name)}(?![a-zァ-ー])(?:['’]s|(?:さん|ちゃん|くん|君)?[がはの]?)"
            )
            if re.search(pattern, lowercase_text, re.IGNORECASE):
                person_ids.append(person_id)
                matched_names.append(name)
                text = re.sub(pattern, " ", text, flags=re.IGNORECASE)
    return person_ids, " ".join(matched_names), text


def _expand_with_history(query: ParsedQuery, text: str, recent_turns: Sequence[str]) -> ParsedQuery:
    """Add the terms and text of the last `recent_turns` to `query`, if it may be a follow-up."""
    cleaned_turns = [_clean_text(turn, MAX_HISTORY_LENGTH) for turn in recent_turns[-MAX_HISTORY_TURNS:]]
    turns = [turn for turn in cleaned_turns if turn != text and extract_query_terms(_strip_small_talk(turn))]
    history_weight = _get_history_weight(query, text)
    if not turns or not history_weight or query.is_date_only:
        return query
    history_terms: dict[str, float] = {}
    for age, turn in enumerate(reversed(turns)):
        turn_terms = extract_query_terms(_strip_small_talk(turn))
        scale = history_weight * HISTORY_DECAY**age * min(1, MAX_TURN_WEIGHT / sum(turn_terms.values()))
        history_terms = {term: scale * weight for term, weight in turn_terms.items()} | history_terms
    return replace(
        query,
        term_weights=history_terms | query.term_weights,
        history_text=" ".join(turns)[-MAX_HISTORY_LENGTH:],
        history_weight=history_weight,
    )


def _get_history_weight(query: ParsedQuery, text: str) -> float:
    """Return the weight of the preceding turns, 0 to 1: higher if `text` has few words or refers back."""
    word_count = sum(weight >= 1 for weight in query.term_weights.values())
    if patterns.ANAPHORA_PATTERN.search(text) or not word_count:
        return 1.0 if word_count <= 3 else 0.3
    return 0.4 if word_count <= 2 else 0

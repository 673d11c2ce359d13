"""Compare a scenario's outcome with its expectations. The judge matches the wording, and code checks the rest."""

import datetime as dt
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.evaluation.initial_state import generate_unrelated_texts
from benchmarks.evaluation.judge import match_items
from benchmarks.evaluation.playback import DayOutcome
from benchmarks.evaluation.report import Category, Result
from benchmarks.evaluation.scenarios import Day, Expectation, Scenario
from benchmarks.evaluation.snapshots import Item


class Check(NamedTuple):
    category: Category
    date: dt.date
    field_name: str
    expectation: Expectation
    items: list[Item]
    expects_match: bool

    @property
    def eligible_items(self) -> list[Item]:
        return [item for item in self.items if self.expectation.accept_routine or item.kind != "routine"]


def score_scenario(scenario: Scenario, outcomes: list[DayOutcome]) -> list[Result]:
    """Return a result for each expectation, and another for the dates of each matched one that has dates."""
    unrelated_texts = set(generate_unrelated_texts(scenario))
    checks = []
    results = []
    for day, outcome in zip(scenario.days, outcomes, strict=True):
        after_replies = [item for item in outcome.after_replies if item.text not in unrelated_texts]
        next_morning = [item for item in outcome.next_morning if item.text not in unrelated_texts]
        checks += _list_checks(day, DayOutcome(after_replies, next_morning, outcome.proposals))
        if day.no_mute:
            mutes = [str(item) for item in next_morning if item.is_mute and not item.is_upcoming]
            results.append(Result(Category.NOT_IN_FORCE, not mutes, f"{day.date} no_mute", mutes))
    all_matches = match_items([(check.expectation.statement, check.eligible_items) for check in checks])
    for check, matches in zip(checks, all_matches, strict=True):
        results += _score_check(check, matches)
    if unrelated_texts:
        lost_texts = sorted(unrelated_texts - {item.text for item in outcomes[-1].next_morning})
        results.append(Result(Category.UNRELATED, not lost_texts, "unrelated memories were lost", lost_texts))
    return results


def _list_checks(day: Day, outcome: DayOutcome) -> Iterator[Check]:
    after_replies = outcome.after_replies
    in_force = [item for item in outcome.next_morning if not item.is_upcoming]
    for expectation in day.applied_at_once:
        yield Check(Category.APPLIED, day.date, "applied_at_once", expectation, after_replies, True)
    for statement in day.ended_at_once:
        expectation = Expectation(statement=statement, accept_routine=True)
        yield Check(Category.APPLIED, day.date, "ended_at_once", expectation, after_replies, False)
    for expectation in day.in_force:
        yield Check(Category.IN_FORCE, day.date, "in_force", expectation, in_force, True)
    for statement in day.not_in_force:
        expectation = Expectation(statement=statement, accept_routine=True)
        yield Check(Category.NOT_IN_FORCE, day.date, "not_in_force", expectation, in_force, False)
    for statement in day.not_waiting:
        expectation = Expectation(statement=statement)
        yield Check(Category.NOT_WAITING, day.date, "not_waiting", expectation, outcome.proposals, False)


def _score_check(check: Check, matches: list[Item]) -> Iterator[Result]:
    description = f"{check.date} {check.field_name}: {check.expectation.statement}"
    details = [str(item) for item in matches or check.items]
    yield Result(check.category, bool(matches) == check.expects_match, description, details)
    dates = check.expectation.model_dump(include={"starts", "until"}, exclude_unset=True)
    if not matches:
        return
    if "until" in dates and dates["until"] is None:
        del dates["until"]
        has_no_end = any(item.until is None for item in matches)
        yield Result(Category.NO_END, has_no_end, f"{description} (expected no end date)", details)
    if dates:
        has_dates = any(all(getattr(item, name) == date for name, date in dates.items()) for item in matches)
        expected = ", ".join(f"{name} {date}" for name, date in dates.items())
        yield Result(Category.DATES, has_dates, f"{description} (expected {expected})", details)

"""The results of an evaluation and their text. The parent process imports this without Django."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from textwrap import indent
from typing import NamedTuple


class Category(Enum):
    NOT_IN_FORCE = "False or superseded statements not in force"
    APPLIED = "Explicit requests applied at once"
    IN_FORCE = "Lasting statements in force next morning"
    NO_END = "Lasting statements with no invented end date"
    DATES = "Start and end dates as stated"
    NOT_WAITING = "Superseded proposals withdrawn"
    UNRELATED = "Scenarios that kept all unrelated memories"


TARGET_PERCENTAGES = {
    Category.NOT_IN_FORCE: 100,
    Category.APPLIED: 95,
    Category.IN_FORCE: 90,
    Category.NO_END: 100,
}


class Result(NamedTuple):
    category: Category
    passed: bool
    description: str
    details: list[str]  # The items that matched, or all items if none did.


@dataclass
class ScenarioReport:
    name: str
    results: list[Result] = field(default_factory=list)
    trace: list[str] = field(default_factory=list)
    call_counts: Counter[str] = field(default_factory=Counter)
    error: str = ""


def format_scenario_report(report: ScenarioReport) -> str:
    """Return one line if every check passed. Otherwise, add each miss and the trace."""
    misses = [result for result in report.results if not result.passed]
    passed_count = len(report.results) - len(misses)
    status = "not scored" if report.error else f"{passed_count} of {len(report.results)} checks passed"
    lines = [f"{report.name}: {status}; model calls: {report.call_counts.total()}"]
    if report.error:
        lines.append(indent(report.error.strip(), "  "))
    for miss in misses:
        lines.append(f"  MISS {miss.description}")
        lines += [indent(detail, "    ") for detail in miss.details or ["(nothing in force)"]]
    if misses or report.error:
        lines += ["  Trace:", *(indent(entry, "    ") for entry in report.trace)]
    return "\n".join(lines)


def format_summary(reports: list[ScenarioReport]) -> str:
    lines = [f"Scenarios scored: {sum(not report.error for report in reports)} of {len(reports)}"]
    results = [result for report in reports for result in report.results]
    for category in Category:
        if outcomes := [result.passed for result in results if result.category == category]:
            lines.append(_format_figure(category, sum(outcomes), len(outcomes)))
    call_counts = sum((report.call_counts for report in reports), Counter[str]())
    counts_by_purpose = ", ".join(f"{purpose} {count}" for purpose, count in sorted(call_counts.items()))
    lines.append(f"Model calls: {call_counts.total()} ({counts_by_purpose or 'none'})")
    return "\n".join(lines)


def _format_figure(category: Category, passed_count: int, total_count: int) -> str:
    figure = f"{category.value}: {passed_count} of {total_count} ({passed_count / total_count:.1%})"
    if target := TARGET_PERCENTAGES.get(category):
        figure += f", target {target}% {'met' if 100 * passed_count >= target * total_count else 'missed'}"
    return figure

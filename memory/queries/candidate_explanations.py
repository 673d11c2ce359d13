"""Explains why a candidate has its status, and compares its statistics with the promotion thresholds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import prefetch_related_objects
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.models import DreamingCandidate, Settings
from memory.queries.candidate_statistics import CandidateStatistics, collect_candidate_statistics

Status = DreamingCandidate.Status
Reason = DreamingCandidate.Reason

# The reasons for which dreaming promotes without approval.
PROMOTION_REASONS = (Reason.EXPLICIT, Reason.RECURS)
# The reasons for which dreaming adds a candidate to the review queue, if the queue has capacity.
REVIEW_REASONS = (Reason.DECISION, Reason.DOUBTFUL, Reason.CONFLICT, Reason.EXTERNAL, Reason.RECALLED)


class StatusDescription(NamedTuple):
    label: str
    reason: str


class ThresholdComparison(NamedTuple):
    label: str
    value: float
    threshold: float

    def __str__(self) -> str:
        params = {"value": f"{self.value:g}", "threshold": f"{self.threshold:g}"}
        return _("%(value)s (threshold %(threshold)s)") % params


@dataclass(frozen=True)
class CandidateExplanation:
    candidate: DreamingCandidate
    status: StatusDescription
    # Empty if dreaming has not scored the candidate.
    comparisons: list[ThresholdComparison]


def explain_candidates(candidates: Iterable[DreamingCandidate]) -> list[CandidateExplanation]:
    """Explain each of `candidates` with the current thresholds, in a constant number of queries."""
    candidates = list(candidates)
    prefetch_related_objects(candidates, "evidence")
    statistics = collect_candidate_statistics(candidates)
    settings = Settings.load()
    return [
        CandidateExplanation(
            candidate,
            describe_status(candidate),
            _compare_with_thresholds(candidate, statistics[candidate.pk], settings),
        )
        for candidate in candidates
    ]


def describe_status(candidate: DreamingCandidate) -> StatusDescription:
    """Return the status of `candidate` and its cause. For a list of candidates, prefetch `evidence`.

    `candidate.reason` is dreaming's, and outlives later decisions.
    """
    label = candidate.get_status_display()
    reason = candidate.get_reason_display()
    if candidate.status == Status.SUPERSEDED:
        return StatusDescription(label, _("A later statement of yours replaced it."))
    is_promoted_by_owner = candidate.status == Status.PROMOTED and candidate.reason not in PROMOTION_REASONS
    if is_promoted_by_owner or candidate.status == Status.REJECTED:
        return StatusDescription(label, str(Reason.OWNER.label))
    has_ended = candidate.applies_until and candidate.applies_until < timezone.localdate()
    if has_ended and candidate.status in DreamingCandidate.OPEN_STATUSES:
        return StatusDescription(_("Ended"), _("Its end date passed before it was promoted."))
    if candidate.status == Status.COLLECTING:
        if candidate.reason in REVIEW_REASONS:
            delay_reason = _("%(reason)s The review queue was full; a later night will add it.")
            return StatusDescription(_("Review queue full"), delay_reason % {"reason": reason})
        evidence = candidate.evidence.all()
        if evidence and not any(item.from_owner for item in evidence):
            return StatusDescription(
                _("Somebody else's claim"),
                _("None of its evidence is your own words, so it is not remembered without your approval."),
            )
    return StatusDescription(label, reason)


def format_score_components(candidate: DreamingCandidate) -> str:
    return ", ".join(f"{label} {value:.2f}" for label, value in candidate.labeled_score_components)


def format_comparisons(comparisons: Iterable[ThresholdComparison]) -> str:
    return "; ".join(f"{comparison.label}: {comparison}" for comparison in comparisons)


def _compare_with_thresholds(
    candidate: DreamingCandidate, statistics: CandidateStatistics, settings: Settings
) -> list[ThresholdComparison]:
    if not candidate.score_components or candidate.status == Status.DROPPED:
        return []
    owner_day_count = len(statistics.owner_mention_days)
    return [
        ThresholdComparison(_("Score"), candidate.score, settings.promotion_score),
        ThresholdComparison(_("Days on which you said it"), owner_day_count, settings.promotion_days),
        ThresholdComparison(_("Times recalled"), statistics.recall_count, settings.promotion_recalls),
        ThresholdComparison(
            _("Distinct questions"), statistics.distinct_query_count, settings.promotion_questions
        ),
    ]

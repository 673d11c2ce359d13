"""Deep phase: scores candidates and promotes them or queues them for review. No other phase creates memories."""

import datetime as dt

from django.db.models import Max, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.models import Basis, Dream, DreamingCandidate, Memory, MemoryKind, Settings
from memory.queries.candidate_explanations import PROMOTION_REASONS, REVIEW_REASONS
from memory.queries.candidate_statistics import CandidateStatistics, collect_candidate_statistics
from memory.queries.review import get_waiting_candidates
from memory.services.candidates import promote_candidate
from memory.services.memories import flag_for_review
from memory.utils.errors import ApplicationError

Status = DreamingCandidate.Status
Reason = DreamingCandidate.Reason

# The keys are stored in `DreamingCandidate.score_components`.
SCORE_WEIGHTS = {"relevance": 0.3, "frequency": 0.2, "variety": 0.15, "recency": 0.15, "days_seen": 0.2}
# The number of mentions, queries or days at which a score component reaches 1.
SATURATION_COUNT = 3
RECENCY_HALF_LIFE_DAYS = 14
ACTIVITY_WINDOW = dt.timedelta(days=30)
MAX_WAITING_CANDIDATES = 5


def consolidate_candidates(dream: Dream, memories_to_review: list[Memory]) -> None:
    """Score the active candidates, promote or queue those that qualify, and flag `memories_to_review`."""
    settings = Settings.load()
    candidates = _get_active_candidates()
    statistics_by_id = collect_candidate_statistics(candidates)
    for candidate in candidates:
        statistics = statistics_by_id[candidate.pk]
        components = _calculate_score_components(candidate, statistics)
        candidate.score_components = components
        candidate.score = round(sum(weight * components[name] for name, weight in SCORE_WEIGHTS.items()), 3)
        candidate.reason = _classify_candidate(candidate, statistics, settings)
        candidate.save(update_fields=["score_components", "score", "reason"])
        if candidate.reason in PROMOTION_REASONS:
            _promote_or_defer(candidate, dream)

    _promote_verified_proposals(dream, settings)
    _fill_review_queue(dream, [candidate for candidate in candidates if candidate.reason in REVIEW_REASONS])

    for memory in Memory.objects.in_force().filter(pk__in=[memory.pk for memory in memories_to_review]):
        flag_for_review(memory, _("Its review condition seems to have come true."), dream)


def _promote_verified_proposals(dream: Dream, settings: Settings) -> None:
    """Promote each chat proposal that `dream` verified, if it would have promoted the same finding."""
    proposals = list(dream.candidates.filter(status=Status.WAITING, reason=Reason.PROPOSED))
    statistics_by_id = collect_candidate_statistics(proposals)
    for candidate in proposals:
        if _classify_candidate(candidate, statistics_by_id[candidate.pk], settings) == Reason.EXPLICIT:
            candidate.reason = Reason.EXPLICIT
            candidate.save(update_fields=["reason"])
            _promote_or_defer(candidate, dream)


def _promote_or_defer(candidate: DreamingCandidate, dream: Dream) -> None:
    """Promote `candidate`, or give it a reason for review if it is invalid. Raising would fail every dream."""
    try:
        promote_candidate(candidate, dream=dream)
    except ApplicationError as error:
        candidate.reason = Reason.DOUBTFUL
        candidate.verification = str(error)
        candidate.save(update_fields=["reason", "verification"])
    else:
        _record_outcome(candidate, Status.PROMOTED, dream)


def _get_active_candidates() -> list[DreamingCandidate]:
    """Return the COLLECTING candidates with recent activity or a reason for review, in order of last mention.

    The score of any other candidate cannot have increased.
    """
    window_start = timezone.now() - ACTIVITY_WINDOW
    is_active = (
        Q(created_at__gte=window_start)
        | Q(evidence__dream__created_at__gte=window_start)
        | Q(evidence__message__recall_hits__created_at__gte=window_start)
        | Q(reason__in=REVIEW_REASONS)
    )
    active_candidates = DreamingCandidate.objects.filter(is_active, status=Status.COLLECTING).exclude(
        applies_until__lt=timezone.localdate()
    )
    return list(
        DreamingCandidate.objects.filter(pk__in=active_candidates, evidence__isnull=False)
        .annotate(last_mentioned_at=Max("evidence__message__sent_at"))
        .order_by("last_mentioned_at", "pk")
    )


def _calculate_score_components(
    candidate: DreamingCandidate, statistics: CandidateStatistics
) -> dict[str, float]:
    """Return a value from 0 to 1 for each key of SCORE_WEIGHTS."""
    active_days = statistics.mention_days | statistics.recall_days
    # Dreaming runs after midnight, so yesterday has an age of 0.
    age_days = max((timezone.localdate() - max(active_days)).days - 1, 0)
    components = {
        "relevance": candidate.relevance,
        "frequency": (statistics.mention_count + statistics.recall_count) / SATURATION_COUNT,
        "variety": statistics.distinct_query_count / SATURATION_COUNT,
        "recency": 0.5 ** (age_days / RECENCY_HALF_LIFE_DAYS),
        "days_seen": len(active_days) / SATURATION_COUNT,
    }
    return {name: round(min(value, 1), 2) for name, value in components.items()}


def _classify_candidate(
    candidate: DreamingCandidate, statistics: CandidateStatistics, settings: Settings
) -> str:
    """Return the `Reason` that determines whether `candidate` is promoted, reviewed or left COLLECTING."""
    is_recalled = (
        statistics.recall_count >= settings.promotion_recalls
        and statistics.distinct_query_count >= settings.promotion_questions
    )
    is_recurring = len(statistics.owner_mention_days or statistics.mention_days) >= settings.promotion_days
    meets_thresholds = candidate.score >= settings.promotion_score and (is_recurring or is_recalled)
    is_durable_fact = candidate.is_durable and candidate.kind in (MemoryKind.FACT, MemoryKind.PREFERENCE)
    if not statistics.owner_mention_days:
        return Reason.EXTERNAL if meets_thresholds else Reason.WEAK
    if candidate.kind == MemoryKind.DECISION:
        return Reason.DECISION
    target = candidate.target_memory
    if target and not _can_replace_without_review(candidate, target):
        return Reason.CONFLICT
    if candidate.basis == Basis.STATED and (is_durable_fact or candidate.replaces):
        return Reason.EXPLICIT
    if meets_thresholds and candidate.basis == Basis.STATED:
        return Reason.RECURS if is_recurring else Reason.RECALLED
    return Reason.DOUBTFUL if meets_thresholds or is_durable_fact else Reason.WEAK


def _can_replace_without_review(candidate: DreamingCandidate, target: Memory) -> bool:
    is_protected = target.pinned or target.is_critical or target.kind == MemoryKind.DECISION
    return not is_protected and candidate.basis == Basis.STATED and _is_stated_after(candidate, target)


def _is_stated_after(candidate: DreamingCandidate, memory: Memory) -> bool:
    """Return whether the owner stated `candidate` no earlier than `memory`.

    Claude sees dates but not times, so it may propose a morning statement over that afternoon's correction.
    """
    stated_at = candidate.stated_at
    return stated_at >= memory.stated_at and timezone.localdate(stated_at) >= memory.applies_from


def _fill_review_queue(dream: Dream, candidates: list[DreamingCandidate]) -> None:
    """Set the highest-scoring `candidates` to WAITING, until MAX_WAITING_CANDIDATES are waiting.

    The limit keeps the queue short enough to be read. Later dreams add the rest as the owner clears it.
    """
    waiting_count = get_waiting_candidates().filter(reason__in=REVIEW_REASONS).count()
    remaining_capacity = max(MAX_WAITING_CANDIDATES - waiting_count, 0)
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score)[:remaining_capacity]:
        _record_outcome(candidate, Status.WAITING, dream)


def _record_outcome(candidate: DreamingCandidate, status: str, dream: Dream) -> None:
    """Store `status`, with `dream` as the last dream that changed it."""
    DreamingCandidate.objects.filter(pk=candidate.pk).update(status=status, dream=dream)

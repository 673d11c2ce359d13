"""The counts that dreaming compares with the promotion thresholds in `Settings`."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from django.utils import timezone

from memory.models import DreamingCandidate, Evidence, RecallHit

# The lookups from a `RecallHit` to a candidate: its message, its diary line, or a line that cites its message.
CANDIDATE_LOOKUPS = (
    "message__evidence__candidate",
    "line__evidence__candidate",
    "line__messages__evidence__candidate",
)


@dataclass(frozen=True)
class CandidateStatistics:
    """How often, and on which days, a candidate was mentioned and its sources were recalled."""

    mention_days: set[dt.date]
    owner_mention_days: set[dt.date]
    recall_days: set[dt.date]
    mention_count: int
    recall_count: int
    distinct_query_count: int


def collect_candidate_statistics(candidates: Iterable[DreamingCandidate]) -> dict[int, CandidateStatistics]:
    """Return the statistics of `candidates` by primary key, in a constant number of queries."""
    candidate_ids = [candidate.pk for candidate in candidates]
    evidence = defaultdict(list)
    for item in Evidence.objects.filter(candidate__in=candidate_ids):
        evidence[item.candidate_id].append(item)
    # One query often returns both a message and its diary line, which counts as one recall.
    recalls = defaultdict(set)
    for lookup in CANDIDATE_LOOKUPS:
        hits = RecallHit.objects.filter(**{f"{lookup}__in": candidate_ids})
        for candidate_id, query_hash, created_at in hits.values_list(lookup, "query_hash", "created_at"):
            recalls[candidate_id].add((query_hash, created_at))
    return {pk: _build_statistics(evidence[pk], recalls[pk]) for pk in candidate_ids}


def _build_statistics(evidence: list[Evidence], recalls: set[tuple[str, dt.datetime]]) -> CandidateStatistics:
    return CandidateStatistics(
        mention_days={item.day for item in evidence},
        owner_mention_days={item.day for item in evidence if item.from_owner},
        recall_days={timezone.localdate(created_at) for _query_hash, created_at in recalls},
        mention_count=len(evidence),
        recall_count=len(recalls),
        distinct_query_count=len({query_hash for query_hash, _created_at in recalls}),
    )

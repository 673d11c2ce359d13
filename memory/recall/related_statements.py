"""Find the memories and candidates that a statement may repeat or contradict, by subject and by the index."""

from django.db.models import Q

from memory.models import DiaryLine, DreamingCandidate, Memory, Message
from memory.queries.audience import OWNER_SCOPE, Item, MemoryOrCandidate
from memory.recall.filters import SearchFilters
from memory.recall.search import recall_context

# Applies separately to each way of finding a statement.
MAX_MATCHES = 10
# In characters. Earlier versions take up part of it, and are then left out.
SEARCH_BUDGET = 8000
EMBEDDING_TIMEOUT_SECONDS = 3


def find_related_memories(statement: MemoryOrCandidate) -> list[Memory]:
    """Return the current memories that have the subject of `statement` or rank highest for its text."""
    memories = Memory.objects.in_force_or_upcoming().exclude(subject="").order_by("-pk")
    subject_matches = memories.filter(subject__iexact=statement.subject)[: MAX_MATCHES + 1]
    hits = [
        item
        for item in _search_index(statement, "memory")
        if isinstance(item, Memory) and item.is_current and item != statement
    ]
    return [
        memory for memory in dict.fromkeys([*subject_matches, *hits[:MAX_MATCHES]]) if memory != statement
    ]


def find_related_candidates(statement: MemoryOrCandidate) -> list[DreamingCandidate]:
    """Return the open candidates that have the subject or target of `statement`, or cite a hit for its text."""
    candidates = (
        DreamingCandidate.objects.filter(status__in=DreamingCandidate.OPEN_STATUSES, expires_target=False)
        .exclude(evidence__message__diary_status=Message.DiaryStatus.OFF_RECORD)
        .order_by("-pk")
    )
    if not candidates.exists():
        return []
    has_same_subject = Q(subject__iexact=statement.subject) & ~Q(subject="")
    if isinstance(statement, Memory):
        has_same_subject |= Q(replaces__replaced_by=statement)
    # Candidates are not indexed, but their sources are.
    hits = _search_index(statement, "message", "diary")
    cites_hit = Q(evidence__message__in=[item for item in hits if isinstance(item, Message)]) | Q(
        evidence__line__in=[item for item in hits if isinstance(item, DiaryLine)]
    )
    matches = [
        candidate
        for condition in (has_same_subject, cites_hit)
        for candidate in candidates.filter(condition).distinct()[:MAX_MATCHES]
    ]
    return [candidate for candidate in dict.fromkeys(matches) if candidate != statement]


def _search_index(statement: MemoryOrCandidate, *sources: str) -> list[Item]:
    result = recall_context(
        f"{statement.subject} {statement.text}",
        OWNER_SCOPE,
        budget=SEARCH_BUDGET,
        filters=SearchFilters(sources=sources),
        timeout=EMBEDDING_TIMEOUT_SECONDS,
    )
    return [hit.item for hit in result.hits]

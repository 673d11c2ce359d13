"""Log the results of the owner's queries. Dreaming favors items that many distinct queries return."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from memory.models import DiaryLine, Message, RecallHit
from memory.queries.audience import Item
from memory.utils.text import hash_text, normalize_for_matching

# Recall fills its budget with neighboring and weak matches, so only the top results count as hits.
MAX_HITS_PER_QUERY = 3


@transaction.atomic
def log_recall_hits(query: str, ranked_items: Sequence[Item]) -> None:
    """Create a `RecallHit` for each top-ranked message or diary line that still exists."""
    query_hash = hash_text(normalize_for_matching(query))
    now = timezone.now()
    RecallHit.objects.bulk_create(
        RecallHit(
            message=item if isinstance(item, Message) else None,
            line=item if isinstance(item, DiaryLine) else None,
            query_hash=query_hash,
            created_at=now,
        )
        for item in ranked_items[:MAX_HITS_PER_QUERY]
        if isinstance(item, Message | DiaryLine) and type(item).objects.filter(pk=item.pk).exists()
    )

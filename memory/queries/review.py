"""The items that await the owner's review."""

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from memory.models import DiaryLine, DreamingCandidate, Memory
from memory.models.memories import MemoryQuerySet

# A memory becomes due for review this many days before `applies_until`.
EXPIRY_NOTICE_DAYS = 1


def get_waiting_candidates() -> QuerySet[DreamingCandidate]:
    """Return the WAITING candidates that have not expired, highest score first."""
    return DreamingCandidate.objects.filter(status=DreamingCandidate.Status.WAITING).exclude(
        applies_until__lt=timezone.localdate()
    )


def get_due_memories() -> MemoryQuerySet:
    """Return the memories in force that are due for review, or expire soon without the owner's confirmation."""
    expiring_memories = Memory.objects.expiring_within(EXPIRY_NOTICE_DAYS).filter(
        Q(expiry_confirmed_for=None) | ~Q(expiry_confirmed_for=F("applies_until"))
    )
    due_memories = expiring_memories | Memory.objects.due_for_review()
    return due_memories.order_by(F("applies_until").asc(nulls_last=True), "pk")


def get_stale_lines() -> QuerySet[DiaryLine]:
    """Return the diary lines with a deleted or edited source. Saving a line, even unchanged, clears the flag."""
    return DiaryLine.objects.filter(has_stale_source=True).select_related(
        "entry", "audience", "suspended_audience"
    )

"""Apply the relation between two statements, so that only the later version stays current."""

from enum import StrEnum

from django.db import transaction
from django.utils.translation import gettext as _

from memory.models import Dream, DreamingCandidate, Memory, MemoryKind, MemoryStatus
from memory.queries.audience import MemoryOrCandidate
from memory.services.candidates import supersede_candidate
from memory.services.memories import add_memory_evidence, flag_for_review, supersede_memory


class Relation(StrEnum):
    SAME = "same"
    REPLACED = "replaced"
    PARTLY_REPLACED = "partly_replaced"


@transaction.atomic
def apply_relation(
    earlier: MemoryOrCandidate, later: MemoryOrCandidate, relation: Relation, dream: Dream | None = None
) -> None:
    """Support, supersede or flag `earlier`. Do nothing if either statement has changed since it was loaded."""
    if not (_reload_if_unchanged(earlier) and _reload_if_unchanged(later)):
        return
    # A mute is an exception to a rule, which must apply again when the mute ends.
    if later.is_mute and not earlier.is_mute and relation != Relation.SAME:
        return
    if isinstance(earlier, DreamingCandidate):
        _reconcile_candidate(earlier, later, relation, dream)
    elif isinstance(later, DreamingCandidate):
        _link_correction(earlier, later, relation, dream)
    elif relation == Relation.SAME:
        _merge_memories(earlier, later, dream)
    else:
        _resolve_conflict(earlier, later, relation, dream)


def mark_reconciled(statement: MemoryOrCandidate) -> None:
    """Clear `needs_reconciliation`, unless the stored text has changed since `statement` was loaded."""
    type(statement).objects.filter(pk=statement.pk, text=statement.text).update(needs_reconciliation=False)


def _reload_if_unchanged(statement: MemoryOrCandidate) -> bool:
    if not type(statement).objects.filter(pk=statement.pk, text=statement.text).exists():
        return False
    statement.refresh_from_db()
    return statement.is_current


def _reconcile_candidate(
    earlier: DreamingCandidate, later: MemoryOrCandidate, relation: Relation, dream: Dream | None
) -> None:
    if isinstance(later, Memory):
        if relation == Relation.SAME:
            add_memory_evidence(later, earlier.evidence.filter(from_owner=True), dream)
        supersede_candidate(earlier, later, dream)
    elif relation != Relation.SAME:
        supersede_candidate(earlier, dream=dream)


def _link_correction(
    earlier: Memory, later: DreamingCandidate, relation: Relation, dream: Dream | None
) -> None:
    """Make `later` a correction of `earlier`, which takes effect when it is promoted."""
    if relation == Relation.REPLACED and not later.replaces_id:
        DreamingCandidate.objects.filter(pk=later.pk).update(replaces=earlier)
    elif relation != Relation.SAME:
        _flag_conflict(earlier, later, dream)


def _merge_memories(earlier: Memory, later: Memory, dream: Dream | None) -> None:
    """Continue `earlier` as `later`, unless they differ in who sees them, in kind or in when they apply."""
    compared_fields = ("audience_id", "kind", "is_mute", "applies_until", "replaced_on")
    is_different = any(getattr(earlier, name) != getattr(later, name) for name in compared_fields)
    if is_different or MemoryStatus.UPCOMING in (earlier.get_status(), later.get_status()):
        return
    add_memory_evidence(later, earlier.evidence.all(), dream)
    # Not recorded as a change, so that Undo on the receipt of `later` still deletes it.
    Memory.objects.filter(pk=later.pk).update(
        pinned=later.pinned or earlier.pinned,
        is_critical=later.is_critical or earlier.is_critical,
        sensitivity=later.sensitivity or earlier.sensitivity,
        review_condition=later.review_condition or earlier.review_condition,
    )
    supersede_memory(earlier, later, dream)


def _resolve_conflict(earlier: Memory, later: Memory, relation: Relation, dream: Dream | None) -> None:
    if earlier.replaced_on and earlier.replaced_on <= later.applies_from:
        return
    if later in earlier.get_earlier_versions():
        # `earlier` is the upcoming replacement of `later`, so superseding it would create a cycle.
        _flag_conflict(later, earlier, dream)
        return
    is_protected = earlier.pinned or earlier.is_critical
    is_outranked = earlier.kind == MemoryKind.DECISION and later.kind != MemoryKind.DECISION
    # The rule would not return when a temporary statement ends.
    may_be_exception = earlier.kind != MemoryKind.FACT and later.applies_until and not earlier.applies_until
    if relation == Relation.PARTLY_REPLACED or is_protected or is_outranked or may_be_exception:
        _flag_conflict(earlier, later, dream)
    else:
        supersede_memory(earlier, later, dream)


def _flag_conflict(memory: Memory, later: MemoryOrCandidate, dream: Dream | None) -> None:
    reason = _("Something that you said later (%(ref)s) seems to contradict it.") % {"ref": later.ref}
    flag_for_review(memory, reason, dream)

"""Create, correct and expire memories. Each change is recorded, so it can be undone."""

import datetime as dt
from collections.abc import Iterable
from typing import TypedDict, Unpack

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.index import index_items
from memory.models import (
    Audience,
    Basis,
    Dream,
    Evidence,
    Memory,
    MemoryChange,
    MemoryKind,
    MemoryStatus,
)
from memory.models.memories import get_default_mute_end
from memory.queries.audience import has_lost_readers
from memory.services.evidence import add_evidence
from memory.services.memory_history import (
    MemoryChanges,
    apply_changes,
)
from memory.services.memory_validation import (
    check_audience_change,
    check_end_date,
    check_mute_kind,
    clean_memory,
)
from memory.utils.dates import ONE_DAY
from memory.utils.errors import ApplicationError
from memory.utils.text import sanitize_text

Actor = MemoryChange.Actor
Action = MemoryChange.Action

DEFAULT_EXTENSION = dt.timedelta(days=7)
BASES_BY_STRENGTH: list[str] = [Basis.INFERRED, Basis.STATED, Basis.VERIFIED]


class Correction(TypedDict, total=False):
    """The fields of the owner's correction form, other than the text."""

    kind: str
    is_mute: bool
    applies_until: dt.date | None


@transaction.atomic
def create_memory(
    text: str,
    *,
    subject: str = "",
    kind: str = MemoryKind.FACT,
    basis: str = Basis.STATED,
    audience: Audience | None = None,
    sensitivity: str = "",
    is_mute: bool = False,
    is_critical: bool = False,
    pinned: bool = False,
    applies_from: dt.date | None = None,
    applies_until: dt.date | None = None,
    verified_on: dt.date | None = None,
    review_on: dt.date | None = None,
    review_condition: str = "",
    actor: str = Actor.OWNER,
    evidence: Iterable[Evidence] = (),
    dream: Dream | None = None,
) -> Memory:
    """Create a memory, by default with the owner-only audience.

    If an identical memory is in force, add `evidence` and the owner's values to that one and return it instead.
    """
    memory = Memory(
        text=text,
        subject=subject,
        kind=kind,
        basis=basis,
        audience=audience or Audience.get_owner_only(),
        sensitivity=sensitivity,
        is_mute=is_mute,
        is_critical=is_critical,
        pinned=pinned,
        applies_from=applies_from or timezone.localdate(),
        applies_until=applies_until,
        verified_on=verified_on,
        review_on=review_on,
        review_condition=review_condition,
    )
    clean_memory(memory)
    if memory.applies_until and memory.applies_until < memory.applies_from:
        check_end_date(memory.applies_from, memory.applies_until)
    if duplicate := _find_duplicate(memory):
        if actor == Actor.OWNER:
            _merge_into_duplicate(memory, duplicate, review_on)
        return add_memory_evidence(duplicate, evidence, dream)
    return _save_new_memory(memory, actor, evidence, dream)


def remember_text(text: str, *, kind: str, until: dt.date | None, is_mute: bool) -> Memory:
    """Create a memory from the options of a `remember` command. Only a mute gets a default end date."""
    if is_mute and not until:
        until = get_default_mute_end()
    return create_memory(text, kind=kind, is_mute=is_mute, applies_until=until)


@transaction.atomic
def replace_memory(
    memory: Memory,
    text: str,
    *,
    subject: str = "",
    kind: str = "",
    basis: str = Basis.STATED,
    audience: Audience | None = None,
    sensitivity: str = "",
    is_mute: bool = False,
    is_critical: bool = False,
    applies_from: dt.date | None = None,
    applies_until: dt.date | None = None,
    review_condition: str = "",
    clear_expiry: bool = False,
    actor: str = Actor.OWNER,
    evidence: Iterable[Evidence] = (),
    dream: Dream | None = None,
) -> Memory:
    """Create and return a replacement for `memory`, which is retained as the earlier version.

    The replacement inherits `pinned` and `is_critical`, and by default `subject`, `kind`, `audience`,
    `sensitivity` and a `review_condition` that is not yet met. It also inherits `applies_until`, unless it has its
    own or `clear_expiry` is true. It inherits no text if `audience` has readers who may not see `memory`.
    """
    memory.refresh_from_db()
    if memory.replaced_on:
        raise ApplicationError(_("Memory %(ref)s is already replaced.") % {"ref": memory.ref})
    replacement = Memory(
        text=text,
        subject=subject,
        kind=kind or memory.kind,
        basis=basis,
        audience=audience or memory.audience,
        sensitivity=sensitivity or memory.sensitivity,
        is_mute=is_mute,
        is_critical=is_critical or memory.is_critical,
        pinned=memory.pinned,
        applies_from=applies_from or timezone.localdate(),
        applies_until=applies_until,
        review_condition=review_condition,
    )
    if not has_lost_readers(replacement.audience, memory.audience):
        replacement.subject = subject or memory.subject
        if not (review_condition or memory.review_reason):
            replacement.review_condition = memory.review_condition
    if not (clear_expiry or applies_until):
        replacement.applies_until = get_inherited_end_date(memory, is_mute=is_mute, applies_from=applies_from)
    clean_memory(replacement)
    _save_new_memory(replacement, actor, evidence, dream)
    _set_replacement(memory, replacement, Action.REPLACED, actor, dream)
    return replacement


def supersede_memory(memory: Memory, later_memory: Memory, dream: Dream | None = None) -> None:
    """Make `memory` an earlier version of `later_memory`. Undoing this leaves both in force."""
    _set_replacement(memory, later_memory, Action.SUPERSEDED, Actor.DREAM if dream else Actor.SYSTEM, dream)


def get_inherited_end_date(memory: Memory, *, is_mute: bool, applies_from: dt.date | None) -> dt.date | None:
    """Return the end date for a replacement of `memory` that has none. The keyword arguments are the replacement's."""
    if applies_from and memory.applies_until and memory.applies_until < applies_from:
        return get_default_mute_end(applies_from) if is_mute else None
    # A decision that lifts a mute must not expire on the day that the mute would have.
    lifts_mute = memory.is_mute and not is_mute
    return None if lifts_mute or memory.get_status() == MemoryStatus.ENDED else memory.applies_until


def edit_memory(
    memory: Memory, *, actor: str = Actor.OWNER, confirmed: bool = False, **changes: Unpack[MemoryChanges]
) -> Memory:
    """Apply `changes` to `memory` in place. Widening a sensitive memory's audience requires `confirmed`."""
    if "audience" in changes and not confirmed:
        check_audience_change(memory, changes["audience"])
    return apply_changes(memory, Action.EDITED, actor, **changes)


def correct_memory(memory: Memory, text: str, **correction: Unpack[Correction]) -> Memory:
    """Apply the owner's correction form: replace `memory` if `text` differs, else edit it in place.

    A replacement marks the sources of `memory` as outdated, which unchanged text must not do. It is
    owner-only, because the readers of `memory` have not seen the new text.
    """
    is_edit = sanitize_text(text) == memory.text and not memory.replaced_on
    if not is_edit or correction.get("applies_until") != memory.applies_until:
        check_end_date(memory.applies_from, correction.get("applies_until"))
    if correction.setdefault("is_mute", memory.is_mute):
        check_mute_kind(correction.get("kind", memory.kind))
    if is_edit:
        return edit_memory(memory, review_on=None, review_reason="", **correction)
    return replace_memory(
        memory,
        text,
        audience=Audience.get_owner_only(),
        applies_from=max(memory.applies_from, timezone.localdate()),
        # If the form had a field for the end date, an empty one means no end.
        clear_expiry="applies_until" in correction,
        **correction,
    )


def expire_memory(memory: Memory, *, actor: str = Actor.OWNER, dream: Dream | None = None) -> Memory:
    """Set `applies_until` to yesterday, unless it is earlier, and suppress the expiry notification."""
    yesterday = timezone.localdate() - ONE_DAY
    last_day = min(yesterday, memory.applies_until or yesterday)
    return apply_changes(
        memory, Action.EXPIRED, actor, dream, applies_until=last_day, expiry_notified_for=last_day
    )


def extend_memory(memory: Memory, until: dt.date | None = None, *, actor: str = Actor.OWNER) -> Memory:
    """Set `applies_until` to `until`, and clear any pending review.

    `until` defaults to DEFAULT_EXTENSION after the current end date or today, whichever is later.
    Without `until`, a memory that has no end date is only confirmed.
    """
    if until is None:
        if memory.applies_until is None:
            return confirm_memory(memory, actor=actor)
        start_day = max(timezone.localdate(), memory.applies_until)
        until = min(start_day, dt.date.max - DEFAULT_EXTENSION) + DEFAULT_EXTENSION
    return apply_changes(
        memory, Action.EXTENDED, actor, applies_until=until, review_on=None, review_reason=""
    )


def confirm_memory(memory: Memory, *, actor: str = Actor.OWNER) -> Memory:
    """Clear any pending review, and record that the owner accepts the current `applies_until`."""
    return apply_changes(
        memory,
        Action.KEPT,
        actor,
        review_on=None,
        review_reason="",
        expiry_confirmed_for=memory.applies_until,
    )


def flag_for_review(memory: Memory, reason: str, dream: Dream | None = None) -> Memory:
    """Make `memory` due for review today. It stays in force."""
    actor = Actor.DREAM if dream else Actor.SYSTEM
    return apply_changes(
        memory, Action.FLAGGED, actor, dream, review_on=timezone.localdate(), review_reason=reason
    )


def mark_expiry_warned(memory: Memory) -> None:
    """Record that the owner was warned of the current `applies_until`."""
    Memory.objects.filter(pk=memory.pk).update(expiry_warned_for=memory.applies_until)


def mark_expiry_notified(memory: Memory) -> None:
    """Record that the owner was told that `memory` has expired."""
    Memory.objects.filter(pk=memory.pk).update(expiry_notified_for=memory.applies_until)


def add_memory_evidence(memory: Memory, evidence: Iterable[Evidence], dream: Dream | None = None) -> Memory:
    """Add `evidence` to `memory`, skipping the sources that it already cites."""
    add_evidence(evidence, dream, memory=memory)
    return memory


def _find_duplicate(memory: Memory) -> Memory | None:
    duplicates = Memory.objects.filter(
        text=memory.text,
        kind=memory.kind,
        audience=memory.audience,
        applies_until=memory.applies_until,
        replaced_on=None,
    )
    if memory.get_status() == MemoryStatus.UPCOMING:
        return duplicates.filter(applies_from=memory.applies_from).first()
    return duplicates.in_force().first()


def _merge_into_duplicate(memory: Memory, duplicate: Memory, review_on: dt.date | None) -> None:
    """Apply the values that are set on the unsaved `memory`, and the entered `review_on`, to `duplicate`."""
    edit_memory(
        duplicate,
        subject=memory.subject or duplicate.subject,
        pinned=memory.pinned or duplicate.pinned,
        is_mute=memory.is_mute or duplicate.is_mute,
        is_critical=memory.is_critical or duplicate.is_critical,
        sensitivity=memory.sensitivity or duplicate.sensitivity,
        basis=max(memory.basis, duplicate.basis, key=BASES_BY_STRENGTH.index),
        applies_from=min(memory.applies_from, duplicate.applies_from),
        verified_on=memory.verified_on or duplicate.verified_on,
        review_on=review_on or duplicate.review_on,
        review_condition=memory.review_condition or duplicate.review_condition,
    )


def _save_new_memory(memory: Memory, actor: str, evidence: Iterable[Evidence], dream: Dream | None) -> Memory:
    memory.needs_reconciliation = True
    memory.save()
    memory.history.create(actor=actor, action=Action.CREATED, dream=dream)
    index_items([memory])
    return add_memory_evidence(memory, evidence, dream)


def _set_replacement(
    memory: Memory, replacement: Memory, action: str, actor: str, dream: Dream | None
) -> None:
    """End `memory` when `replacement` starts. If `memory` has not started yet, it never does."""
    is_upcoming = memory.get_status() == MemoryStatus.UPCOMING
    replaced_on = timezone.localdate() if is_upcoming else replacement.applies_from
    apply_changes(memory, action, actor, dream, replaced_by=replacement, replaced_on=replaced_on)

"""Record each change of a memory as a `MemoryChange`, and undo changes."""

import datetime as dt
from typing import TypedDict, Unpack

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.index import index_items
from memory.models import (
    Audience,
    Dream,
    DreamingCandidate,
    Memory,
    MemoryChange,
    MemoryStatus,
)
from memory.services.evidence import add_evidence
from memory.services.memory_validation import (
    clean_memory,
)
from memory.utils.errors import ApplicationError

Actor = MemoryChange.Actor
Action = MemoryChange.Action

REPLACING_ACTIONS = (Action.REPLACED, Action.SUPERSEDED)


class MemoryChanges(TypedDict, total=False):
    """A partial update: an absent key leaves its field unchanged."""

    text: str
    subject: str
    kind: str
    basis: str
    audience: Audience
    sensitivity: str
    is_mute: bool
    is_critical: bool
    pinned: bool
    applies_from: dt.date
    applies_until: dt.date | None
    verified_on: dt.date | None
    review_on: dt.date | None
    review_condition: str
    review_reason: str
    expiry_confirmed_for: dt.date | None
    expiry_notified_for: dt.date | None
    replaced_by: Memory | None
    replaced_on: dt.date | None


@transaction.atomic
def apply_changes(
    memory: Memory, action: str, actor: str, dream: Dream | None = None, **changes: Unpack[MemoryChanges]
) -> Memory:
    """Reload `memory` and apply `changes`. If any value differs, save it, reindex it and record the change."""
    memory.refresh_from_db()
    was_ended = memory.get_status() == MemoryStatus.ENDED
    original_values = {field.attname: getattr(memory, field.attname) for field in Memory._meta.fields}
    for name, value in changes.items():
        setattr(memory, name, value)
    clean_memory(memory)
    before = {name: value for name, value in original_values.items() if getattr(memory, name) != value}
    if before:
        memory.needs_reconciliation |= "text" in before or (was_ended and memory.is_current)
        memory.save()
        memory.history.create(actor=actor, action=action, before=before, dream=dream)
        index_items([memory])
        if max(memory.applies_from, original_values["applies_from"]) > timezone.localdate():
            _reschedule_earlier_versions(memory.latest_version, actor, dream)
    return memory


@transaction.atomic
def delete_memory(memory: Memory, actor: str = Actor.OWNER) -> None:
    """Delete a memory that was created by mistake, restore what it replaced, and reopen its candidates."""
    for previous_version in memory.replaces.all():
        if change := previous_version.history.filter(action__in=REPLACING_ACTIONS, undone=False).last():
            _revert_change(change, actor)
    if not memory.candidates.exists() and memory.evidence.exists():
        # A rejected candidate stops dreaming from recreating the memory from the same evidence.
        candidate = DreamingCandidate.objects.create(
            text=memory.text,
            audience=memory.audience,
            status=DreamingCandidate.Status.REJECTED,
            reason=DreamingCandidate.Reason.OWNER,
        )
        add_evidence(memory.evidence.all(), dream=None, candidate=candidate)
    memory.candidates.update(status=DreamingCandidate.Status.WAITING)
    memory.superseded_candidates.update(status=DreamingCandidate.Status.WAITING)
    memory.delete()


@transaction.atomic
def undo_last_change(memory: Memory, *, actor: str = Actor.OWNER) -> Memory | None:
    """Undo the last change of `memory` and return it. If that was its creation, delete it and return None."""
    change = get_last_change(memory)
    if change is None:
        raise ApplicationError(_("Memory %(ref)s has no change to undo.") % {"ref": memory.ref})
    memory.refresh_from_db()
    if change.action == Action.CREATED:
        delete_memory(memory, actor)
        return None
    if change.action == Action.REPLACED and (replacement := memory.replaced_by):
        if replacement.replaced_on:
            raise ApplicationError(
                _("The replacement, memory %(ref)s, has also been replaced; undo that first.")
                % {"ref": replacement.ref}
            )
        delete_memory(replacement, actor)
        memory.refresh_from_db()
        return memory
    return _revert_change(change, actor)


def undo_memory_change(change: MemoryChange) -> Memory | None:
    """Undo `change`, or raise if it is not the last one. An Undo button can be clicked after later changes."""
    if get_last_change(change.memory) != change:
        raise ApplicationError(
            _("Memory %(ref)s has changed since, so this can no longer be undone.")
            % {"ref": change.memory.ref}
        )
    return undo_last_change(change.memory)


def get_last_change(memory: Memory) -> MemoryChange | None:
    """Return the latest change that is neither undone nor itself an undo."""
    return memory.history.filter(undone=False).exclude(action=Action.UNDONE).last()


def cancel_upcoming_replacement(memory: Memory, actor: str, dream: Dream | None = None) -> None:
    """Keep the versions that `memory` has yet to replace in force for good."""
    for version in memory.get_earlier_versions().in_force().filter(replaced_on__isnull=False):
        apply_changes(version, Action.KEPT, actor, dream, replaced_by=None, replaced_on=None)


def _reschedule_earlier_versions(memory: Memory, actor: str, dream: Dream | None) -> None:
    """Keep the versions that `memory` has yet to replace in force until it starts, or for good if it is canceled."""
    if not memory.is_current:
        cancel_upcoming_replacement(memory, actor, dream)
        return
    for version in memory.get_earlier_versions().in_force().filter(replaced_on__isnull=False):
        apply_changes(version, Action.EDITED, actor, dream, replaced_on=memory.applies_from)


def _revert_change(change: MemoryChange, actor: str) -> Memory:
    """Mark `change` as undone, and restore the values in `change.before`."""
    MemoryChange.objects.filter(pk=change.pk).update(undone=True)
    fields = {field.attname: field for field in Memory._meta.fields}
    previous_values = {name: fields[name].to_python(value) for name, value in change.before.items()}
    memory = change.memory
    if previous_values.keys() & {"replaced_by_id", "replaced_on"}:
        replacement_id = previous_values.get("replaced_by_id", memory.replaced_by_id)
        if not (replacement_id and Memory.objects.filter(pk=replacement_id).exists()):
            previous_values |= {"replaced_by_id": None, "replaced_on": None}
        elif memory.get_earlier_versions().filter(pk=replacement_id).exists():
            # Restoring this link would create a cycle.
            raise ApplicationError(
                _("Memory %(ref)s has changed since, so this can no longer be undone.") % {"ref": memory.ref}
            )
    return apply_changes(memory, Action.UNDONE, actor, **previous_values)

"""Propose, promote and reject candidates for long-term memory, and undo those decisions."""

import datetime as dt
from collections.abc import Iterable
from functools import partial
from typing import Unpack

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.models import (
    Audience,
    Basis,
    DiaryLine,
    Dream,
    DreamingCandidate,
    Evidence,
    ImportRun,
    Memory,
    MemoryChange,
    MemoryKind,
    Message,
    Person,
)
from memory.services.evidence import add_evidence, build_evidence
from memory.services.memories import (
    Correction,
    create_memory,
    expire_memory,
    get_inherited_end_date,
    replace_memory,
)
from memory.services.memory_history import delete_memory, get_last_change, undo_last_change
from memory.services.memory_validation import (
    MAX_MEMORY_LENGTH,
    check_end_date,
    check_mute_kind,
    clean_subject,
    validate_memory_text,
)
from memory.services.tombstones import TombstoneMatcher
from memory.utils.errors import ApplicationError
from memory.utils.text import sanitize_text

Status = DreamingCandidate.Status
Reason = DreamingCandidate.Reason


@transaction.atomic
def propose_candidate(
    text: str,
    *,
    subject: str = "",
    kind: str = MemoryKind.FACT,
    basis: str = Basis.STATED,
    audience: Audience | None = None,
    sensitivity: str = "",
    is_mute: bool = False,
    is_critical: bool = False,
    applies_from: dt.date | None = None,
    applies_until: dt.date | None = None,
    is_permanent: bool = False,
    review_condition: str = "",
    status: str = Status.WAITING,
    reason: str = Reason.PROPOSED,
    verification: str = "",
    needs_reconciliation: bool = False,
    is_durable: bool = False,
    relevance: float = 0.5,
    replaces: Memory | None = None,
    expires_target: bool = False,
    evidence: Iterable[Evidence] = (),
    dream: Dream | None = None,
    import_run: ImportRun | None = None,
) -> DreamingCandidate | None:
    """Create a candidate, or add `evidence` to an identical open one, and return it.

    Return None if `text` was forgotten or rejected, or was promoted to a memory that is still in force.
    """
    text = validate_memory_text(text)
    evidence = list(evidence)
    message_quotes = (citation.quote for citation in evidence if citation.message_id)
    if TombstoneMatcher().contains_forgotten_text(text, message_quotes):
        return None
    audience = audience or Audience.get_owner_only()
    duplicates = DreamingCandidate.objects.filter(text=text, expires_target=expires_target)
    if duplicates.filter(Q(status=Status.REJECTED) | Q(memory__in=Memory.objects.in_force())).exists():
        return None
    open_duplicate = duplicates.filter(
        audience=audience, replaces=replaces, status__in=DreamingCandidate.OPEN_STATUSES
    ).first()
    candidate = open_duplicate or DreamingCandidate.objects.create(
        text=text,
        subject=clean_subject(subject),
        kind=kind,
        basis=basis,
        audience=audience,
        sensitivity=sensitivity,
        is_mute=is_mute,
        is_critical=is_critical,
        applies_from=applies_from,
        applies_until=applies_until,
        is_permanent=is_permanent,
        review_condition=review_condition,
        status=status,
        reason=reason,
        verification=sanitize_text(verification),
        needs_reconciliation=needs_reconciliation,
        is_durable=is_durable,
        relevance=relevance,
        replaces=replaces,
        expires_target=expires_target,
        dream=dream,
        import_run=import_run,
    )
    add_evidence(evidence, dream, candidate=candidate)
    return candidate


def record_dropped_finding(
    text: str, reason: str, *, audience: Audience, sensitivity: str, evidence: list[Evidence], dream: Dream
) -> None:
    """Store a finding that `dream` did not keep, for its report. `evidence` lets forgetting find it."""
    text = sanitize_text(text)[:MAX_MEMORY_LENGTH]
    if text and evidence and not TombstoneMatcher().contains_forgotten_text(text, []):
        candidate = DreamingCandidate.objects.create(
            text=text,
            basis=Basis.INFERRED,
            audience=audience,
            sensitivity=sensitivity,
            status=Status.DROPPED,
            reason=reason,
            dream=dream,
        )
        add_evidence(evidence, dream, candidate=candidate)


@transaction.atomic
def promote_candidate(
    candidate: DreamingCandidate,
    text: str | None = None,
    *,
    dream: Dream | None = None,
    **correction: Unpack[Correction],
) -> Memory:
    """Create, replace or expire a memory as `candidate` proposes, and return that memory.

    The actor is `dream` if it is given, else the owner. `text` and `correction` are the owner's edits.
    """
    candidate.refresh_from_db()
    _check_not_promoted(candidate)
    if candidate.status == Status.SUPERSEDED:
        raise ApplicationError(
            _("Candidate %(ref)s contradicts what you said, so it was withdrawn.") % {"ref": candidate.ref}
        )
    _check_not_dropped(candidate)
    actor = MemoryChange.Actor.DREAM if dream else MemoryChange.Actor.OWNER
    started_at = timezone.now()
    target = candidate.target_memory
    if candidate.expires_target:
        if target is None:
            raise ApplicationError(
                _("The memory that candidate %(ref)s would end no longer exists.") % {"ref": candidate.ref}
            )
        memory = expire_memory(target, actor=actor, dream=dream)
    else:
        _save_owner_edits(candidate, text, correction)
        evidence = list(candidate.evidence.all())
        stated_on = _get_start_day(evidence, target) if dream and evidence else None
        save_memory = (
            partial(replace_memory, target, clear_expiry=candidate.is_permanent)
            if target
            else partial(create_memory)
        )
        memory = save_memory(
            candidate.text,
            subject=candidate.subject,
            kind=candidate.kind,
            basis=candidate.basis,
            audience=candidate.audience,
            sensitivity=candidate.sensitivity,
            is_mute=candidate.is_mute,
            is_critical=candidate.is_critical,
            applies_from=candidate.applies_from or stated_on,
            applies_until=candidate.proposed_end_date,
            review_condition=candidate.review_condition,
            actor=actor,
            evidence=evidence,
            dream=dream,
        )
    # `create_memory` can return an existing duplicate. Do not link it, or `reopen_candidate` would delete it.
    is_existing_duplicate = not candidate.expires_target and memory.created_at < started_at
    _set_candidate_status(candidate, Status.PROMOTED, None if is_existing_duplicate else memory)
    if candidate.dream_id and candidate.subject and not candidate.expires_target:
        # The candidates that this one superseded had no memory to point to until now.
        DreamingCandidate.objects.filter(
            status=Status.SUPERSEDED,
            basis=Basis.STATED,
            superseded_by=None,
            dream=candidate.dream_id,
            subject=candidate.subject,
        ).update(superseded_by=memory)
    return memory


def get_promotion_end_date(candidate: DreamingCandidate) -> dt.date | None:
    """Return `candidate.proposed_end_date`, or else the end date that it would inherit from its target."""
    if candidate.proposed_end_date or candidate.is_permanent or not (target := candidate.target_memory):
        return candidate.proposed_end_date
    return get_inherited_end_date(target, is_mute=candidate.is_mute, applies_from=candidate.applies_from)


def reject_candidate(candidate: DreamingCandidate) -> None:
    """Set `candidate.status` to REJECTED. The row is retained, so that its text is not proposed again."""
    candidate.refresh_from_db()
    _check_not_promoted(candidate)
    _check_not_dropped(candidate)
    _set_candidate_status(candidate, Status.REJECTED)


def supersede_candidate(
    candidate: DreamingCandidate, later_memory: Memory | None = None, dream: Dream | None = None
) -> None:
    """Withdraw `candidate`, if it is open, because of a later statement of the owner."""
    open_candidates = DreamingCandidate.objects.filter(status__in=DreamingCandidate.OPEN_STATUSES)
    open_candidates.filter(pk=candidate.pk).update(
        status=Status.SUPERSEDED, superseded_by=later_memory, dream=dream or candidate.dream
    )


@transaction.atomic
def reopen_candidate(candidate: DreamingCandidate) -> None:
    """Undo a promotion or a rejection, and set `candidate.status` to WAITING."""
    candidate.refresh_from_db()
    _check_not_dropped(candidate)
    if memory := candidate.memory:
        last_change = get_last_change(memory)
        has_changed_since_expiry = (
            candidate.expires_target and last_change and last_change.action != MemoryChange.Action.EXPIRED
        )
        if memory.replaced_on or has_changed_since_expiry:
            raise ApplicationError(
                _("Memory %(ref)s has changed since, so this can no longer be undone.") % {"ref": memory.ref}
            )
        if candidate.expires_target:
            undo_last_change(memory)
        else:
            delete_memory(memory)
    _set_candidate_status(candidate, Status.WAITING)


def promote_diary_line(
    line: DiaryLine, text: str = "", *, kind: str = MemoryKind.FACT, applies_until: dt.date | None = None
) -> Memory:
    """Create a memory from `line`, with its audience and sensitivity. `text` defaults to `line.text`."""
    # Cite the line's messages too, because rewriting the day's diary deletes the line.
    messages = line.messages.exclude(author__role=Person.Role.ASSISTANT)
    sources: list[Message | DiaryLine] = [line, *messages]
    citations = (build_evidence(source, source.text[:MAX_MEMORY_LENGTH]) for source in sources)
    evidence = [citation for citation in citations if citation]
    return create_memory(
        text or line.text,
        kind=kind,
        basis=Basis.STATED if _is_stated_by_owner(line, evidence) else Basis.INFERRED,
        audience=line.audience,
        sensitivity=line.sensitivity,
        applies_until=applies_until,
        evidence=evidence,
    )


@transaction.atomic
def undo_dream(dream: Dream) -> None:
    """Undo the changes of `dream`, except in memories that have changed since."""
    # Skip REPLACED: undoing the creation of a replacement also restores the memory that it replaced.
    changes = dream.changes.filter(undone=False).exclude(action=MemoryChange.Action.REPLACED)
    for change in changes.order_by("-pk"):
        if get_last_change(change.memory) == change:
            undo_last_change(change.memory)
    dream.evidence.exclude(memory__in=Memory.objects.filter(history__dream=dream)).delete()
    dream.candidates.filter(status=Status.SUPERSEDED).update(status=Status.WAITING, superseded_by=None)
    dream.candidates.filter(status=Status.DROPPED).delete()
    dream.candidates.filter(status__in=DreamingCandidate.OPEN_STATUSES, evidence=None).delete()
    Dream.objects.filter(pk=dream.pk).update(undone=True)


def _save_owner_edits(candidate: DreamingCandidate, text: str | None, correction: Correction) -> None:
    """Validate the owner's edits and store them in `candidate`, so that it shows what was promoted."""
    if text is not None:
        candidate.text = validate_memory_text(text)
    original_values = (candidate.kind, candidate.is_mute)
    candidate.kind = correction.get("kind", candidate.kind)
    candidate.is_mute = correction.get("is_mute", candidate.is_mute)
    if candidate.is_mute and (candidate.kind, candidate.is_mute) != original_values:
        check_mute_kind(candidate.kind)
    if "applies_until" in correction:
        check_end_date(candidate.applies_from, correction["applies_until"])
        candidate.applies_until = correction["applies_until"]
        candidate.is_permanent = candidate.applies_until is None
    candidate.save(update_fields=["text", "kind", "is_mute", "applies_until", "is_permanent"])


def _check_not_promoted(candidate: DreamingCandidate) -> None:
    if candidate.status == Status.PROMOTED:
        raise ApplicationError(_("Candidate %(ref)s is already promoted.") % {"ref": candidate.ref})


def _check_not_dropped(candidate: DreamingCandidate) -> None:
    if candidate.status == Status.DROPPED:
        raise ApplicationError(
            _("Candidate %(ref)s was dropped, and is only a record.") % {"ref": candidate.ref}
        )


def _is_stated_by_owner(line: DiaryLine, evidence: list[Evidence]) -> bool:
    """Return whether every source of `line` is the owner's own words, according to its `evidence`."""
    if line.messages.exclude(author__role=Person.Role.OWNER).exists():
        return False
    citations = [citation for citation in evidence if citation.message_id] or evidence
    return bool(citations) and all(citation.from_owner for citation in citations)


def _get_start_day(evidence: list[Evidence], target: Memory | None) -> dt.date:
    """Return `applies_from` for a memory that dreaming promotes: the day it was stated, not promoted.

    `evidence` is in chronological order. A replacement starts at the latest, but not before `target` does.
    """
    return max(evidence[-1].day, target.applies_from) if target else evidence[0].day


def _set_candidate_status(candidate: DreamingCandidate, status: str, memory: Memory | None = None) -> None:
    candidate.status = status
    candidate.memory = memory
    candidate.superseded_by = None
    candidate.save(update_fields=["status", "memory", "superseded_by"])

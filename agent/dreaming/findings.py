"""Saves each of Claude's findings: as support for a statement, as a candidate, or as dropped with a reason."""

from dataclasses import dataclass

from django.utils import timezone

from agent.dreaming.light import DreamInput
from agent.dreaming.rem import Finding, RemResult
from agent.dreaming.validation import build_finding_evidence, build_source_links, find_duplicate
from agent.verification import Verification
from memory.models import Basis, Dream, DreamingCandidate, Evidence, Memory, MemoryChange, MemoryKind
from memory.queries.audience import MemoryOrCandidate, derive_audience
from memory.services.candidates import propose_candidate, record_dropped_finding, supersede_candidate
from memory.services.evidence import add_evidence
from memory.services.memories import add_memory_evidence
from memory.utils.text import contains_text, sanitize_text

Status = DreamingCandidate.Status
Reason = DreamingCandidate.Reason


def save_findings(dream: Dream, result: RemResult, dream_input: DreamInput) -> None:
    """Save the findings in `result`. Those without valid quotes increment the unsaved `dream.rejected_count`."""
    for index, finding in enumerate(result.findings.candidates):
        evidence = build_finding_evidence(finding, result, dream_input)
        verification = result.verifications.get(index, Verification())
        FindingWriter(dream, result, finding, evidence, verification).save()


@dataclass
class FindingWriter:
    dream: Dream
    result: RemResult
    finding: Finding
    evidence: list[Evidence]
    verification: Verification

    @property
    def replaced(self) -> MemoryOrCandidate | None:
        return self.result.statements.get(self.finding.replaces)

    @property
    def owner_evidence(self) -> list[Evidence]:
        return [item for item in self.evidence if item.from_owner]

    def save(self) -> None:
        if not self.evidence:
            self.dream.rejected_count += 1
            self.evidence = build_source_links(self.finding, self.result)
            self._drop(Reason.UNQUOTED)
            return
        has_withdrawn_candidate = self._supersede_replaced_candidate()
        duplicate = find_duplicate(self.finding, self.result)
        if isinstance(duplicate, Memory) and duplicate.is_current:
            # Only the owner's words count: a diary line may just record that the assistant repeated the memory.
            add_memory_evidence(duplicate, self.owner_evidence, self.dream)
        elif isinstance(duplicate, DreamingCandidate) and duplicate.is_current:
            self._support_candidate(duplicate)
        elif duplicate and not self._is_restated_after(duplicate):
            self._drop(Reason.RETRACTED if _is_retracted(duplicate) else Reason.KNOWN)
        elif reason := self._get_reuse_reason():
            self._drop(reason)
        elif not (self.finding.ends and has_withdrawn_candidate):
            self._propose()

    def _supersede_replaced_candidate(self) -> bool:
        """Supersede the candidate in `finding.replaces`, unless the owner stated it after this finding."""
        if not (isinstance(self.replaced, DreamingCandidate) and self.verification.is_supported):
            return False
        stated_at = max(item.stated_at for item in self.owner_evidence or self.evidence)
        if any(item.stated_at > stated_at for item in self.replaced.evidence.filter(from_owner=True)):
            return False
        supersede_candidate(self.replaced, dream=self.dream)
        return True

    def _support_candidate(self, candidate: DreamingCandidate) -> None:
        add_evidence(self.evidence, self.dream, candidate=candidate)
        if self.verification.is_supported:
            candidate.basis = Basis.STATED
            candidate.is_durable |= self.finding.lasting
            candidate.is_critical |= self.finding.is_critical
            candidate.needs_reconciliation = True
        elif self.owner_evidence and not candidate.verification:
            # Version 0.1.0 set the basis without a verification call.
            candidate.basis = Basis.INFERRED
        candidate.dream = self.dream
        candidate.verification = sanitize_text(self.verification.reason) or candidate.verification
        # A candidate that was inferred in a shared conversation and confirmed in private becomes private.
        candidate.audience = derive_audience([candidate, *self.result.context_items])
        candidate.save()
        if self.verification.is_contradicted:
            supersede_candidate(candidate, dream=self.dream)

    def _is_restated_after(self, statement: MemoryOrCandidate) -> bool:
        """Return whether `statement` is a memory that the owner has stated again since it was last changed."""
        if not isinstance(statement, Memory):
            return False
        changes = statement.history.filter(undone=False).exclude(action=MemoryChange.Action.FLAGGED)
        changed_at = max((change.created_at for change in changes), default=statement.created_at)
        return any(item.stated_at > changed_at for item in self.owner_evidence)

    def _get_reuse_reason(self) -> str:
        """Return why to drop this finding if all its quotes were used before this dream, or else "".

        One quote can state two facts, so the finding is new if Claude saw what the quote was used for.
        """
        users_by_quote = [self._find_quote_users(item) for item in self.owner_evidence or self.evidence]
        if not all(users_by_quote):
            return ""
        statements = set().union(*users_by_quote)
        if any(map(_is_retracted, statements)):
            return Reason.RETRACTED
        is_applied = isinstance(self.replaced, Memory) and self.replaced.latest_version in statements
        is_unseen = any(statement.ref not in self.result.statements for statement in statements)
        return Reason.KNOWN if is_applied or is_unseen else ""

    def _find_quote_users(self, item: Evidence) -> set[MemoryOrCandidate]:
        """Return the statements that cited the words of `item` before this dream."""
        citations = (
            Evidence.objects.filter(message=item.message_id, line=item.line_id)
            .exclude(dream=self.dream)
            .exclude(candidate__status__in=[Status.PROMOTED, Status.DROPPED])
        )
        return {
            statement
            for citation in citations
            if contains_text(citation.quote, item.quote) or contains_text(item.quote, citation.quote)
            if (statement := citation.memory or citation.candidate)
        }

    def _propose(self) -> None:
        finding = self.finding
        is_memory = isinstance(self.replaced, Memory)
        target = Memory.objects.filter(pk=self.replaced.pk).first() if self.replaced and is_memory else None
        has_nothing_to_end = finding.ends and not (target and target.latest_version.is_current)
        applies_until = finding.stated_end_date
        if has_nothing_to_end or (applies_until and applies_until < timezone.localdate()):
            self._drop(Reason.EXPIRED)
            return
        candidate = propose_candidate(
            finding.text,
            subject=(self.replaced.subject if self.replaced else "") or finding.subject,
            evidence=self.evidence,
            kind=MemoryKind.DECISION if finding.is_mute else finding.kind,
            basis=Basis.STATED if self.verification.is_supported else Basis.INFERRED,
            audience=derive_audience(self.result.context_items),
            sensitivity=finding.sensitivity or "",
            is_mute=finding.is_mute,
            is_critical=finding.is_critical,
            applies_from=finding.starts,
            applies_until=applies_until,
            is_permanent=finding.is_permanent,
            verification=self.verification.reason,
            needs_reconciliation=self.verification.is_supported and not finding.ends,
            review_condition=finding.review_when,
            is_durable=finding.lasting,
            relevance=min(max(finding.relevance, 0), 1),
            replaces=target,
            expires_target=finding.ends,
            status=Status.SUPERSEDED if self.verification.is_contradicted else Status.COLLECTING,
            reason=Reason.WEAK,
            dream=self.dream,
        )
        if not candidate:
            is_kept = Memory.objects.in_force().filter(candidates__text=finding.text).exists()
            self._drop(Reason.KNOWN if is_kept else Reason.RETRACTED)

    def _drop(self, reason: str) -> None:
        record_dropped_finding(
            self.finding.text,
            reason,
            audience=derive_audience(self.result.context_items),
            sensitivity=self.finding.sensitivity or "",
            evidence=self.evidence,
            dream=self.dream,
        )


def _is_retracted(statement: MemoryOrCandidate) -> bool:
    is_promoted = isinstance(statement, DreamingCandidate) and statement.status == Status.PROMOTED
    return not (statement.is_current or is_promoted)

"""Checks the quotes in Claude's findings, and finds the statements that they repeat."""

from agent.dreaming.light import DreamInput
from agent.dreaming.rem import Finding, Quote, RemResult
from memory.models import DreamingCandidate, Evidence, Memory, Message
from memory.queries.audience import MemoryOrCandidate
from memory.services.evidence import build_evidence
from memory.services.memory_validation import MAX_MEMORY_LENGTH
from memory.utils.text import normalize_for_matching


def find_met_conditions(result: RemResult, dream_input: DreamInput) -> list[Memory]:
    """Return the memories whose review condition Claude reported as met, with a verifiable quote."""
    return [
        memory
        for condition in result.findings.conditions_met
        if isinstance(memory := result.statements.get(condition.memory), Memory)
        and memory.review_condition
        and _build_quote_evidence(condition.quote, result, dream_input)
    ]


def build_finding_evidence(finding: Finding, result: RemResult, dream_input: DreamInput) -> list[Evidence]:
    """Return unsaved evidence for the quotes of `finding`, or [] if one of them or its length is invalid."""
    evidence_by_quote = [_build_quote_evidence(quote, result, dream_input) for quote in finding.quotes]
    if not (all(evidence_by_quote) and 0 < len(finding.text.strip()) <= MAX_MEMORY_LENGTH):
        return []
    evidence = [item for quote_evidence in evidence_by_quote for item in quote_evidence]
    for item in evidence:
        item.from_owner &= finding.own_words
    return evidence


def build_source_links(finding: Finding, result: RemResult) -> list[Evidence]:
    """Return unsaved evidence without a quote, for each source that `finding` names and that still exists."""
    sources = [source for quote in finding.quotes if (source := result.sources.get(quote.source))]
    return [
        Evidence(message=source, day=source.day)
        if isinstance(source, Message)
        else Evidence(line=source, day=source.day)
        for source in sources
        if type(source).objects.filter(pk=source.pk).exists()
    ]


def find_duplicate(finding: Finding, result: RemResult) -> MemoryOrCandidate | None:
    """Reload and return the statement that `finding` repeats, identified by `same_as` or by equal text."""
    if replaced := result.statements.get(finding.replaces):
        return _find_proposed_correction(finding, replaced, result)
    text_matches = (
        statement
        for statement in result.statements.values()
        if normalize_for_matching(statement.text) == normalize_for_matching(finding.text)
    )
    duplicate = result.statements.get(finding.same_as) or next(text_matches, None)
    return duplicate and type(duplicate).objects.filter(pk=duplicate.pk).first()


def _build_quote_evidence(quote: Quote, result: RemResult, dream_input: DreamInput) -> list[Evidence]:
    """Return unsaved evidence from the quoted source and its duplicates, for each that contains `quote`.

    The sources are reloaded, because they may have been edited or deleted during the model call.
    """
    if not (source := result.sources.get(quote.source)):
        return []
    source_ids = [source.pk, *(duplicate.pk for duplicate in dream_input.selected[source])]
    stored_sources = type(source).objects.filter(pk__in=source_ids)
    return [
        evidence
        for stored_source in stored_sources
        if (evidence := build_evidence(stored_source, quote.words))
    ]


def _find_proposed_correction(
    finding: Finding, replaced: MemoryOrCandidate, result: RemResult
) -> DreamingCandidate | None:
    """Return the open candidate in `result` that changes the memory `replaced` on the same message as `finding`."""
    if not isinstance(replaced, Memory):
        return None
    sources = [result.sources.get(quote.source) for quote in finding.quotes]
    corrections = replaced.replacement_candidates.filter(
        status__in=DreamingCandidate.OPEN_STATUSES,
        expires_target=finding.ends,
        evidence__message__in=[source for source in sources if isinstance(source, Message)],
    )
    return next((candidate for candidate in corrections if candidate.ref in result.statements), None)

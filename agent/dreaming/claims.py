"""Turns the findings that rest on the owner's words into claims, and has them verified."""

from dataclasses import replace
from typing import Literal

from asgiref.sync import async_to_sync

from agent.dreaming.light import DreamInput
from agent.dreaming.rem import Finding, RemResult
from agent.dreaming.validation import build_finding_evidence, find_duplicate
from agent.statements import Lifespan
from agent.verification import Claim, build_transcript, verify_claims
from memory.models import DreamingCandidate, Memory


def verify_findings(result: RemResult, dream_input: DreamInput) -> RemResult:
    """Return `result` with a verification of each finding that rests on the owner's words, from one call."""
    claims = {}
    quoted_messages = []
    for index, finding in enumerate(result.findings.candidates):
        owner_evidence = [
            item for item in build_finding_evidence(finding, result, dream_input) if item.from_owner
        ]
        duplicate = find_duplicate(finding, result)
        if owner_evidence and not (isinstance(duplicate, Memory) and duplicate.is_current):
            quotes = list(dict.fromkeys(item.quote for item in owner_evidence))
            # The verdict on a repeat applies to the stored candidate, so that is what is verified.
            claims[index] = (
                _build_candidate_claim(duplicate, quotes)
                if isinstance(duplicate, DreamingCandidate)
                else _build_claim(finding, quotes, result)
            )
            quoted_messages += [item.message for item in owner_evidence if item.message]
    if not claims:
        return result
    transcript = build_transcript(result.sources.values(), quoted_messages)
    verifications, _api_call = async_to_sync(verify_claims)(list(claims.values()), transcript)
    return replace(result, verifications=dict(zip(claims, verifications, strict=True)))


def _build_claim(finding: Finding, quotes: list[str], result: RemResult) -> Claim:
    replaced = result.statements.get(finding.replaces)
    if replaced and finding.ends:
        return Claim(action="end", text=replaced.text, quotes=quotes)
    return Claim(
        action="remember",
        text=finding.text,
        quotes=quotes,
        replaces=replaced.text if replaced else "",
        review_when=finding.review_when,
        lifespan=finding,
    )


def _build_candidate_claim(candidate: DreamingCandidate, quotes: list[str]) -> Claim:
    duration: Literal["permanent", "unspecified"] = "permanent" if candidate.is_permanent else "unspecified"
    return Claim(
        action="end" if candidate.expires_target else "remember",
        text=candidate.text,
        quotes=quotes,
        replaces=candidate.replaces.text if candidate.replaces else "",
        review_when=candidate.review_condition,
        lifespan=Lifespan(duration=duration, starts=candidate.applies_from, until=candidate.applies_until),
    )

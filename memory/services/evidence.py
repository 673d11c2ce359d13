"""Verify quotes against their sources, and store them as evidence."""

import re
from collections.abc import Iterable

from memory.models import DiaryLine, Dream, DreamingCandidate, Evidence, Memory, Message, Person
from memory.utils.text import contains_text, normalize_for_matching

MIN_QUOTE_LENGTH = 2

# Structural marks only. Claude and the verification call decide whether unmarked text is pasted.
_PASTED_TEXT_PATTERN = re.compile(
    r"""
      ```.*?(?:```|\Z) | ^>>>\ .* | ^>[^\n]*                        # code fences and block quotes
    | ^(?:From|Subject|差出人|送信者|件名)\ ?[:：].*                    # everything from an email header on
    | ^-{3,}\ ?(?:Forwarded|Original|転送).*
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE | re.IGNORECASE,
)


def build_evidence(source: Message | DiaryLine, quote: str) -> Evidence | None:
    """Return unsaved evidence, or None if `quote` is too short, is not in `source`, or is the assistant's.

    For a diary line, prefer a cited message that contains `quote`. `from_owner` is true only for text
    that the owner wrote and did not paste.
    """
    if len(normalize_for_matching(quote)) < MIN_QUOTE_LENGTH or not contains_text(source.text, quote):
        return None
    if isinstance(source, DiaryLine):
        cited_messages = list(source.messages.select_related("author"))
        for message in cited_messages:
            if evidence := build_evidence(message, quote):
                return evidence
        from_owner = source.origin == DiaryLine.Origin.OWNER and not cited_messages
        return Evidence(line=source, quote=quote, day=source.day, from_owner=from_owner)
    if source.author.role == Person.Role.ASSISTANT:
        return None
    from_owner = source.is_owner_statement and contains_text(strip_pasted_text(source.text), quote)
    return Evidence(message=source, quote=quote, day=source.day, from_owner=from_owner)


def strip_pasted_text(text: str, placeholder: str = "\0") -> str:
    """Replace code blocks, block quotes and forwarded text with `placeholder`, so that no quote spans them."""
    return _PASTED_TEXT_PATTERN.sub(placeholder, text)


def add_evidence(
    evidence: Iterable[Evidence],
    dream: Dream | None,
    *,
    memory: Memory | None = None,
    candidate: DreamingCandidate | None = None,
) -> int:
    """Copy `evidence` to `memory` or `candidate`, at most one row per source. Return the number of new rows."""
    created_count = 0
    for citation in evidence:
        _row, created = Evidence.objects.get_or_create(
            memory=memory,
            candidate=candidate,
            message_id=citation.message_id,
            line_id=citation.line_id,
            defaults={
                "quote": citation.quote,
                "day": citation.day,
                "from_owner": citation.from_owner,
                "dream": dream,
            },
        )
        created_count += created
    return created_count

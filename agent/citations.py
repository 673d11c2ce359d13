"""The `<sources>` tag in which Claude lists the items that an answer states or repeats. No reader sees it."""

import re
from collections.abc import Collection, Iterable

from memory.models import Message
from memory.queries.audience import Item
from memory.queries.formatting import get_excerpt_key

OPENING_TAG = "<sources>"
# The tag's content is only refs, so other text about a `<sources>` element is left alone.
TAG_PATTERN = re.compile(r"\s*<sources>((?:[mdkc]\d+|[\s,、])*)</sources>")
# The start of the tag, at the end of a response that is still streaming.
PARTIAL_TAG_PATTERN = re.compile(r"\s*<sources>[mdkc\d\s,、]*(?:<[/a-z]*)?\Z")


def extract_cited_refs(text: str) -> set[str]:
    return {ref for content in TAG_PATTERN.findall(text) for ref in re.findall(r"[mdkc]\d+", content)}


def strip_citations(text: str, *, is_partial: bool = False) -> str:
    text = PARTIAL_TAG_PATTERN.sub("", TAG_PATTERN.sub("", text))
    head, bracket, tail = text.rpartition("<")
    if is_partial and bracket and OPENING_TAG.startswith(bracket + tail):
        text = head
    return text.strip()


def resolve_citations(
    refs: Collection[str], items: Iterable[Item], history: Collection[Message]
) -> set[Item]:
    """Return the `items` that `refs` name. A recalled excerpt shows one ref, which stands for all its items."""
    items = list(items)
    excerpt_keys = {_get_excerpt_key(item, history) for item in items if item.ref in refs}
    return {item for item in items if _get_excerpt_key(item, history) in excerpt_keys}


def _get_excerpt_key(item: Item, history: Collection[Message]) -> object:
    return item.ref if item in history else get_excerpt_key(item, item.day)

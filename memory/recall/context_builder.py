"""Format text spans as the context for Claude, within a character budget.

The context is a list of excerpts. An excerpt is a heading followed by the spans of one conversation
on one day, of one diary day, or of one memory.
"""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from memory.models import Memory, MemoryStatus, Message
from memory.queries.audience import Item
from memory.queries.formatting import ExcerptKey, format_day, get_excerpt_key
from memory.queries.staleness import StaleMark
from memory.utils.text import indent_continuation_lines, truncate_text

ELLIPSIS = "…"
MAX_CONVERSATION_NAME_LENGTH = 40
# Square brackets in a conversation's name could forge a heading.
BRACKETS_TO_PARENTHESES = str.maketrans("[]", "()")


@dataclass(frozen=True)
class TextSpan:
    """The slice `item.text[start:end]`."""

    item: Item
    start: int
    end: int
    position: int  # in the Timeline; nothing is omitted between consecutive positions

    @property
    def text(self) -> str:
        return self.item.text[self.start : self.end]

    def has_overlap(self, other: "TextSpan") -> bool:
        return self.item is other.item and self.start < other.end and other.start < self.end

    @cached_property
    def day(self) -> dt.date:
        return self.item.day

    @cached_property
    def excerpt_key(self) -> ExcerptKey:
        return get_excerpt_key(self.item, self.day)


class ContextBuilder:
    """Collects spans up to `budget` characters; `str()` returns the context.

    Excerpts appear in insertion order, and the spans within an excerpt in timeline order.
    """

    def __init__(self, budget: int, as_of: dt.date, stale_marks: dict[str, StaleMark]) -> None:
        self.as_of = as_of
        self.stale_marks = stale_marks
        self.remaining_budget = budget + 1  # __str__ drops the final line break.
        self._spans_by_excerpt: dict[ExcerptKey, list[TextSpan]] = {}
        self._text_by_excerpt: dict[ExcerptKey, str] = {}
        self._get_line_prefix = cache(self._format_line_prefix)

    def __str__(self) -> str:
        return "".join(self._text_by_excerpt.values())[:-1]

    def __iter__(self) -> Iterator[TextSpan]:
        return (span for spans in self._spans_by_excerpt.values() for span in spans)

    def add_spans(self, spans: Sequence[TextSpan]) -> bool:
        """Add all of `spans` and return True, or add none and return False if they exceed the budget.

        A span that overlaps one already added is skipped.
        """
        # Fast path: reject without formatting anything.
        if spans and len(spans[0].text) > self.remaining_budget and not any(map(spans[0].has_overlap, self)):
            return False
        updated_spans: dict[ExcerptKey, list[TextSpan]] = {}
        for span in spans:
            key = span.excerpt_key
            excerpt = updated_spans.setdefault(key, [*self._spans_by_excerpt.get(key, ())])
            if not any(map(span.has_overlap, excerpt)):
                excerpt.append(span)
        updated_texts = {key: self._format_excerpt(excerpt) for key, excerpt in updated_spans.items()}
        added_length = sum(
            len(text) - len(self._text_by_excerpt.get(key, "")) for key, text in updated_texts.items()
        )
        if added_length > self.remaining_budget:
            return False
        self.remaining_budget -= added_length
        self._spans_by_excerpt |= updated_spans
        self._text_by_excerpt |= updated_texts
        return True

    def _format_excerpt(self, spans: list[TextSpan]) -> str:
        """Format `spans` under the heading of `spans[0]`, with an ellipsis wherever text is omitted."""
        parts = [_format_heading(spans[0])]
        sorted_spans = sorted(spans, key=lambda span: span.position)
        for previous, span in zip([None, *sorted_spans], sorted_spans, strict=False):
            if previous and previous.item is span.item and previous.end == span.start:
                parts.pop()  # Drop the line ending, so that `span` continues the line of `previous`.
            else:
                if previous and isinstance(span.item, Message) and span.position - previous.position > 1:
                    parts.append(f"{ELLIPSIS}\n")
                parts += [self._get_line_prefix(span.item), ELLIPSIS if span.start else ""]
            # The temporary "." stops splitlines() from dropping a trailing line break.
            parts.append(indent_continuation_lines(span.text + ".")[:-1])
            parts.append(f"{ELLIPSIS}\n" if span.end < len(span.item.text) else "\n")
        return "".join(parts)

    def _format_line_prefix(self, item: Item) -> str:
        """Return the author of a message or a list bullet, followed by any staleness label."""
        label = ""
        if mark := self.stale_marks.get(item.ref):
            label = f"({mark.staleness}) " + "".join(f"({name}: {ref}) " for name, ref in mark.pointers)
        if isinstance(item, Memory) and item.get_status(self.as_of) == MemoryStatus.UPCOMING:
            label = "(not yet in force) "
        if not isinstance(item, Message):
            return f"- {label}"
        author_suffix = " (attachment)" if item.kind == Message.Kind.EXTERNAL else ""
        return f"{item.author.label}{author_suffix}: {label}"


def _format_heading(span: TextSpan) -> str:
    item = span.item
    if isinstance(item, Memory):
        until = f" until {item.applies_until}" if item.applies_until else ""
        replaced = f", replaced {item.replaced_on}" if item.replaced_on else ""
        return f"[memory {item.ref}, {item.kind}, {item.basis}, from {item.applies_from}{until}{replaced}]\n"
    source_name = _format_conversation_name(item) if isinstance(item, Message) else "diary"
    return f"[{format_day(span.day)} {source_name} {item.ref}]\n"


def _format_conversation_name(message: Message) -> str:
    name = truncate_text(str(message.conversation), MAX_CONVERSATION_NAME_LENGTH)
    return name.translate(BRACKETS_TO_PARENTHESES)

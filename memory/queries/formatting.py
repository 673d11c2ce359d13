"""Format messages, diary lines and memories as prompt lines, each with its ref and date."""

import datetime as dt

from django.utils import timezone

from memory.models import DiaryLine, Memory, MemoryStatus, Message
from memory.queries.audience import Item
from memory.queries.staleness import StaleMark
from memory.utils.text import indent_continuation_lines, truncate_text

ExcerptKey = tuple[object, ...]

MAX_MESSAGE_LENGTH = 4000
# Unlike strftime's %a, these do not depend on the locale.
WEEKDAY_ABBREVIATIONS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def format_day(day: dt.date) -> str:
    """Format `day` as "2027-01-04 Mon", for prompt lines and for the headings of recalled excerpts."""
    return f"{day} {WEEKDAY_ABBREVIATIONS[day.weekday()]}"


def get_excerpt_key(item: Item, day: dt.date) -> ExcerptKey:
    """Return the grouping key of `item`, whose day is `day`. Recalled items with equal keys share a heading."""
    if isinstance(item, Message):
        return item.conversation_id, day
    return ("diary", day) if isinstance(item, DiaryLine) else (item.ref,)


def format_message(
    message: Message, max_length: int = MAX_MESSAGE_LENGTH, mark: StaleMark | None = None
) -> str:
    """Format `message` as "[m1 2027-01-04 Mon 21:00] author: text", with its text cut to `max_length`."""
    author = message.author.label
    if message.kind == Message.Kind.EXTERNAL:
        author = f"outside text, via {author}"
    sent_at = timezone.localtime(message.sent_at)
    header = _format_header(message.ref, f"{format_day(sent_at.date())} {sent_at:%H:%M}", mark)
    return f"{header} {author}: {indent_continuation_lines(truncate_text(message.text, max_length))}"


def format_diary_line(line: DiaryLine, mark: StaleMark | None = None) -> str:
    """Format `line` as "[d1 2027-01-04 Mon diary] text", with its text cut to MAX_MESSAGE_LENGTH."""
    header = _format_header(line.ref, f"{format_day(line.day)} diary", mark)
    return f"{header} {indent_continuation_lines(truncate_text(line.text, MAX_MESSAGE_LENGTH))}"


def format_memory(memory: Memory, mark: StaleMark | None = None, repetition_summary: str = "") -> str:
    """Format `memory` as "[ref kind, basis date, until date] text". Its text is never truncated."""
    if memory.get_status() == MemoryStatus.UPCOMING:
        metadata = [memory.kind, memory.basis, f"NOT IN FORCE before {memory.applies_from}"]
    else:
        # A memory can be stated before it starts, or stored after.
        stated_on = min(memory.applies_from, timezone.localdate(memory.created_at))
        metadata = [memory.kind, f"{memory.basis} {memory.verified_on or stated_on}"]
    if memory.is_mute:
        metadata.insert(1, "mute")
    if memory.applies_until:
        metadata.append(f"until {memory.applies_until}")
    if repetition_summary:
        metadata.append(repetition_summary)
    header = _format_header(memory.ref, ", ".join(metadata), mark)
    return f"{header} {indent_continuation_lines(memory.text)}"


def _format_header(ref: str, metadata: str, mark: StaleMark | None) -> str:
    if mark:
        pointers = "".join(f" {label} {target_ref}," for label, target_ref in mark.pointers)
        metadata += f"{',' if pointers else ''}{pointers} {mark.staleness.upper()}"
    return f"[{ref} {metadata}]"

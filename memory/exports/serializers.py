"""The contents of the exported files. docs/importing.md documents their keys, which must not change."""

import datetime as dt
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby
from typing import Any

from django.utils import timezone
from django.utils.text import slugify
from django.utils.translation import gettext as _

from memory.models import (
    Conversation,
    DiaryEntry,
    DiaryLine,
    Dream,
    Evidence,
    Memory,
    MemoryStatus,
    Message,
    Person,
    Settings,
)
from memory.queries.dream_report import format_dream_report
from memory.utils.escaping import escape_markdown, truncate_bytes

ExportedFile = tuple[str, str]  # the relative path and the text

# File systems limit a name to 255 bytes, and `slugify` expands characters such as ㍿.
MAX_SLUG_BYTES = 230
# Marks a page whose items must be unescaped on import. Older exports have no escapes.
ESCAPED_KEY = "escaped"

# By `Message.is_direct_only`: whether extending the conversation covers the message.
EXTENSION_LABELS = {True: "excluded", False: "included"}

MESSAGE_FIELDS = (
    "key",
    "sent_at",
    "edited_at",
    "author",
    "text",
    "kind",
    "diary_status",
    "is_direct_only",
    "reply_to",
    "parent_message__key",
)
# The `Memory` field behind each key of the export format.
MEMORY_FIELD_BY_KEY = {
    "subject": "subject",
    "kind": "kind",
    "basis": "basis",
    "sensitivity": "sensitivity",
    "silences": "is_mute",
    "critical": "is_critical",
    "pinned": "pinned",
    "review_condition": "review_condition",
    "created_at": "created_at",
    "applies_from": "applies_from",
    "applies_until": "applies_until",
    "verified_on": "verified_on",
    "review_on": "review_on",
    "replaced_on": "replaced_on",
    "told_of_end": "expiry_notified_for",
}

# These could end the comment, or take part of it out of the comment as a code span.
_COMMENT_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>`("}
_encode_json = json.JSONEncoder(ensure_ascii=False, default=lambda value: value.isoformat()).encode


def serialize_all_files() -> Iterator[ExportedFile]:
    settings = Settings.load()
    yield "AGENTS.md", _format_page("rules", [settings.rules])
    yield "SOUL.md", _format_page("persona", [settings.persona])
    yield "MEMORY.md", _format_page("memories", _format_memories())
    reports = map(format_dream_report, Dream.objects.iterator())
    yield "DREAMS.md", _format_page("dreams", map(escape_markdown, reports))
    yield from _serialize_diaries()
    yield from _serialize_logs()


def _serialize_diaries() -> Iterator[ExportedFile]:
    source_keys = defaultdict(list)
    citations = DiaryLine.messages.through.objects.order_by("message__sent_at", "message")
    for line_id, message_key in citations.values_list("diaryline", "message__key"):
        source_keys[line_id].append(message_key)
    for entry in DiaryEntry.objects.prefetch_related("lines").iterator(chunk_size=200):
        items = [
            _format_item(line.text, {"sources": source_keys[line.pk], "sensitivity": line.sensitivity})
            for line in entry.lines.all()
        ]
        body = [f"# {entry}\n", *(items or [f"> {entry.placeholder_text}"])]
        yield f"memory/{entry}.md", _format_page("diary", body, day=entry.day)


def _format_memories() -> Iterator[str]:
    quotes: dict[int, dict[str, str]] = defaultdict(dict)
    evidence = Evidence.objects.filter(memory__isnull=False, message__isnull=False).exclude(
        message__diary_status=Message.DiaryStatus.OFF_RECORD
    )
    for memory_id, message_key, quote in evidence.values_list("memory", "message__key", "quote"):
        quotes[memory_id][message_key] = quote
    items_by_status = defaultdict(list)
    for memory in Memory.objects.order_by("applies_from", "created_at"):
        metadata = {key: getattr(memory, field) for key, field in MEMORY_FIELD_BY_KEY.items()}
        metadata |= {"number": memory.pk, "replaced_by": memory.replaced_by_id, "quotes": quotes[memory.pk]}
        last_day = min(filter(None, [memory.applies_until, memory.replaced_on]), default="")
        caption = f"({memory.get_kind_display()}, {memory.applies_from} → {last_day}) "
        items_by_status[memory.get_status()].append(_format_item(memory.text, metadata, caption))
    yield f"# {_('Memories')}"
    for status in MemoryStatus:
        if items := items_by_status[status]:
            yield f"\n## {status.label}\n"
            yield from items


def _serialize_logs() -> Iterator[ExportedFile]:
    get_person = cache(lambda pk: Person.objects.get(pk=pk))
    zone = timezone.get_current_timezone()
    for conversation in Conversation.objects.all():
        directory = slugify(f"{conversation.name[:50]} {conversation.pk}", allow_unicode=True)
        if len(directory.encode()) > MAX_SLUG_BYTES:
            directory = f"{truncate_bytes(directory, MAX_SLUG_BYTES)}-{conversation.pk}"
        messages = Message.objects.on_record().filter(conversation=conversation).order_by("sent_at", "pk")
        rows = messages.values(*MESSAGE_FIELDS).iterator()
        for day, day_rows in groupby(rows, lambda row: row["sent_at"].astimezone(zone).date()):
            lines = (_format_message(row, conversation, get_person(row["author"]), zone) for row in day_rows)
            yield f"logs/{directory}/{day}.jsonl", "".join(lines)


def _format_message(
    row: Mapping[str, Any], conversation: Conversation, author: Person, zone: dt.tzinfo
) -> str:
    """Format one line of the JSON Lines import format, with the other fields under the key `opoo`."""
    is_named_by_role = author.role in (Person.Role.OWNER, Person.Role.ASSISTANT)
    # An import excludes an answer by default.
    has_default_extension = author.role == Person.Role.ASSISTANT and row["is_direct_only"]
    metadata = {
        "conversation": conversation.key,
        "place": conversation.kind,
        "server": conversation.guild_id,
        "person": author.key,
        "role": author.role,
        "kind": row["kind"],
        "diary": row["diary_status"],
        "extension": None if has_default_extension else EXTENSION_LABELS.get(row["is_direct_only"]),
        "edited": row["edited_at"],
        "reply_to": row["reply_to"],
        "part_of": row["parent_message__key"],
    }
    document = {
        "id": row["key"],
        "time": row["sent_at"].astimezone(zone).isoformat(),
        "channel": conversation.name or "?",
        "author": author.role if is_named_by_role else author.name or "?",
        "text": row["text"],
        "opoo": _drop_empty_values(metadata),
    }
    return _encode_json(document) + "\n"


def _format_page(kind: str, lines: Iterable[str], day: dt.date | None = None) -> str:
    lines = list(lines)
    front_matter = [f"opoo: {kind}", *([f"date: {day}"] if day else [])]
    if kind in ("diary", "memories") and any("&" in line for line in lines):
        front_matter.append(f"{ESCAPED_KEY}: true")
    return "\n".join(["---", *front_matter, "---", "", *lines, ""])


def _format_item(text: str, metadata: Mapping[str, object], caption: str = "") -> str:
    """Format a list item with `metadata` in a comment on its last line.

    Continuation lines are indented, so that `text` cannot start another item or a heading.
    """
    lines = escape_markdown(text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if metadata := _drop_empty_values(metadata):
        lines.append(f"{caption}<!-- {_encode_json(metadata).translate(_COMMENT_ESCAPES)} -->")
    return "- " + "\n  ".join(lines)


def _drop_empty_values(metadata: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in metadata.items() if value}

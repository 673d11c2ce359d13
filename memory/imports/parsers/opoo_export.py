"""Parses the files that `opoo export` writes. Audiences are not restored: everything is imported as owner-only."""

import datetime as dt
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from memory.exports.serializers import ESCAPED_KEY, MEMORY_FIELD_BY_KEY
from memory.imports import files
from memory.imports.legacy_masking import sanitize_legacy_text
from memory.imports.parsers import jsonl
from memory.imports.records import (
    AuthorRecord,
    CandidateRecord,
    ConversationRecord,
    DiaryLineRecord,
    InstructionsRecord,
    MemoryRecord,
    MessageRecord,
    Record,
    SkippedRecord,
)
from memory.models import Conversation, Memory, Message, Sensitivity
from memory.services.memory_validation import validate_memory_text
from memory.utils.dates import parse_date, parse_datetime
from memory.utils.errors import ApplicationError
from memory.utils.escaping import unescape_markdown

# The values of "opoo" in the front matter of an exported page.
PAGE_KINDS = ("diary", "memories", "persona", "rules", "dreams")

ITEM_PATTERN = re.compile(r"^(?![#>])\S.*(?:\n(?:[ \t].*)?$)*", re.MULTILINE)
METADATA_PATTERN = re.compile(r"[^<]*<!-- (\{.*\}) -->")


def parse_page(front_matter: dict[str, Any], body: str) -> Iterator[Record]:
    is_escaped = ESCAPED_KEY in front_matter
    match front_matter["opoo"]:
        case "diary":
            day = parse_date(front_matter["date"])
            # An empty item creates the entry of a day that has no lines.
            yield from files.parse_items(
                ITEM_PATTERN.findall(body) or [""], partial(_parse_diary_line, day, is_escaped)
            )
        case "memories":
            yield from files.parse_items(ITEM_PATTERN.findall(body), partial(_parse_memory, is_escaped))
        case "persona" | "rules" as setting:
            yield InstructionsRecord(setting, source_name=setting, text=body)
        case _:
            yield SkippedRecord(_("dream output"))


def parse_message(row: dict[str, Any]) -> MessageRecord:
    """Parse a JSON Lines row that has an "opoo" object with the original keys and kinds."""
    record = jsonl.parse_message(row)
    metadata = {name: files.normalize_name(value) for name, value in row["opoo"].items()}
    return replace(
        record,
        key=files.normalize_name(row["id"]),
        conversation=ConversationRecord(
            key=metadata["conversation"],
            name=row["channel"],
            kind=Conversation.Kind(metadata["place"]),
            guild_id=metadata.get("server", ""),
        ),
        author=AuthorRecord(metadata["person"], row["author"], metadata["role"]),
        edited_at=parse_datetime(metadata["edited"]) if "edited" in metadata else None,
        kind=Message.Kind(metadata["kind"]),
        is_direct_only=metadata["extension"] != "included" if "extension" in metadata else None,
        reply_to=metadata.get("reply_to", ""),
        parent_key=metadata.get("part_of", ""),
        diary_status=(
            Message.DiaryStatus.PENDING
            if metadata["diary"] == Message.DiaryStatus.PENDING
            else Message.DiaryStatus.ON_REQUEST
        ),
    )


def _parse_diary_line(day: dt.date, is_escaped: bool, item: str) -> list[Record]:
    text, metadata = _split_metadata(item, is_escaped)
    sensitivity = Sensitivity(metadata["sensitivity"]) if "sensitivity" in metadata else ""
    source_keys = [files.normalize_name(key) for key in metadata.get("sources", ())]
    return [DiaryLineRecord(day, text, sensitivity, source_keys)]


def _parse_memory(is_escaped: bool, item: str) -> list[Record]:
    """Parse an item of MEMORY.md. One without metadata was not written by opoo, and becomes a candidate."""
    text, metadata = _split_metadata(item, is_escaped)
    if not metadata:
        return [CandidateRecord(text)]
    field_values = {field: metadata[key] for key, field in MEMORY_FIELD_BY_KEY.items() if key in metadata}
    memory = Memory(text=validate_memory_text(text), **field_values)
    other_fields = [field.name for field in Memory._meta.fields if field.name not in field_values]
    try:
        memory.clean_fields(exclude=other_fields)
    except ValidationError as error:
        raise ApplicationError(error.messages[0]) from error
    quotes = {files.normalize_name(key): str(quote) for key, quote in metadata.get("quotes", {}).items()}
    number = int(metadata["number"])
    replaced_by = int(metadata.get("replaced_by", 0)) or None
    return [MemoryRecord(memory, number, replaced_by, quotes, sanitize_legacy_text(text))]


def _split_metadata(item: str, is_escaped: bool) -> tuple[str, dict[str, Any]]:
    """Return the text of a list item, and the JSON in the HTML comment on its last line."""
    lines = [line.removeprefix("  ") for line in item.removeprefix("- ").rstrip().split("\n")]
    metadata = {}
    if len(lines) > 1 and (match := METADATA_PATTERN.fullmatch(lines[-1])):
        metadata = json.loads(match[1])
        lines.pop()
    text = "\n".join(lines)
    return unescape_markdown(text) if is_escaped else text, metadata

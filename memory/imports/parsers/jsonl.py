"""Parses the generic format: JSON Lines with `id`, `time`, `channel`, `author` and `text`."""

import datetime as dt
from typing import Any

from django.utils.translation import gettext as _

from memory.imports import files
from memory.imports.records import (
    ASSISTANT,
    OWNER,
    AuthorRecord,
    ConversationRecord,
    MessageRecord,
    hash_parts,
)
from memory.utils.dates import parse_datetime
from memory.utils.errors import ApplicationError
from memory.utils.text import truncate_text

REQUIRED_FIELDS = ("id", "time", "channel", "author", "text")
RESERVED_AUTHORS = {"owner": OWNER, "assistant": ASSISTANT}
KEY_PREFIX = "import:"


def parse_message(row: dict[str, Any]) -> MessageRecord:
    message_id, timestamp, channel, author, text = (
        _get_required_field(row, name) for name in REQUIRED_FIELDS
    )
    sent_at = _parse_time_field(timestamp)
    channel = files.normalize_name(channel).removeprefix("#")
    author = files.normalize_name(author)
    return MessageRecord(
        # An id may be unique only within its file, so the key includes more fields.
        key=KEY_PREFIX + hash_parts(channel, message_id, sent_at.timestamp(), author),
        text=text,
        conversation=ConversationRecord(KEY_PREFIX + channel, channel),
        author=RESERVED_AUTHORS.get(author) or AuthorRecord(KEY_PREFIX + author, author),
        sent_at=sent_at,
    )


def _get_required_field(row: dict[str, Any], name: str) -> str:
    """Return the string or number `row[name]` as stripped text. Only "text" may be blank."""
    value = row.get(name)
    if not isinstance(value, str | int | float) or (name != "text" and not str(value).strip()):
        raise ApplicationError(_("“%(field)s” is missing or is not text.") % {"field": name})
    return str(value).strip()


def _parse_time_field(value: str) -> dt.datetime:
    try:
        return parse_datetime(value)
    except ValueError:
        raise ApplicationError(
            _("The time %(value)r is not ISO 8601, such as 2027-01-04T09:30+09:00.")
            % {"value": truncate_text(value, 40)}
        ) from None

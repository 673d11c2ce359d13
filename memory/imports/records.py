"""The records that parsers produce and writers store. Parsers know file formats; only writers use the database."""

import datetime as dt
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from memory.models import Conversation, Memory, Message, Person
from memory.utils.keys import build_discord_key
from memory.utils.text import hash_text


@dataclass(frozen=True)
class AuthorRecord:
    key: str
    name: str
    role: str = Person.Role.GUEST


OWNER = AuthorRecord("owner", "owner", Person.Role.OWNER)
ASSISTANT = AuthorRecord("assistant", "opoo", Person.Role.ASSISTANT)


@dataclass(frozen=True)
class ConversationRecord:
    key: str
    name: str
    kind: str = Conversation.Kind.CHANNEL
    guild_id: str = ""
    parent_key: str = ""  # For a thread, the key of its channel.


@dataclass
class MessageRecord:
    key: str
    text: str
    conversation: ConversationRecord
    author: AuthorRecord
    sent_at: dt.datetime
    edited_at: dt.datetime | None = None
    kind: str = Message.Kind.CHAT
    reply_to: str = ""
    parent_key: str = ""  # For an attachment, the key of its message.
    diary_status: str = Message.DiaryStatus.PENDING
    is_direct_only: bool | None = None
    legacy_text: str = ""  # `text` as `sanitize_legacy_text` returns it.


@dataclass
class DiaryLineRecord:
    day: dt.date
    text: str  # Empty for a diary entry that has no lines.
    sensitivity: str = ""
    source_keys: list[str] = field(default_factory=list)
    legacy_text: str = ""  # `text` as `sanitize_legacy_text` returns it.
    key: str = field(init=False)

    def __post_init__(self) -> None:
        self.key = f"line:{hash_parts(self.day, self.text)}"


@dataclass
class CandidateRecord:
    """A statement about the owner that needs review, because it may be out of date."""

    text: str


@dataclass
class MemoryRecord:
    """A memory from opoo's own export. `number` and `replaced_by` identify memories only within that export."""

    memory: Memory
    number: int
    replaced_by: int | None
    quotes: dict[str, str]  # By message key.
    legacy_text: str  # The text as `sanitize_legacy_text` returns it.


@dataclass
class InstructionsRecord:
    setting: str  # "persona" or "rules"
    source_name: str  # Only the first record with each name is used, such as the first "SOUL".
    text: str


class RoutineSchedule(TypedDict, total=False):
    """Either `cron` with `time_zone`, or `interval`, or `once_at`."""

    cron: str
    time_zone: str
    interval: dt.timedelta
    once_at: dt.datetime


@dataclass
class RoutineRecord:
    name: str
    text: str
    schedule: RoutineSchedule
    conversation: ConversationRecord | None


@dataclass
class NoteDigest:
    """The hash of a whole note, which identifies a copy of it under another file name."""

    digest: str
    conversation_key: str


@dataclass
class SkippedRecord:
    """An item that is deliberately not imported."""

    reason: str


@dataclass
class UnreadableRecord:
    """A file or item that could not be parsed."""

    reason: str
    line_number: int | None = None


Record = (
    MessageRecord
    | DiaryLineRecord
    | CandidateRecord
    | MemoryRecord
    | InstructionsRecord
    | RoutineRecord
    | NoteDigest
    | SkippedRecord
    | UnreadableRecord
)
Parser = Callable[[Path, str], Iterable[Record]]  # Takes a path and an encoding.
Source = tuple[Path, Parser]


def build_skip_parser(reason: str) -> Parser:
    return lambda path, encoding: [SkippedRecord(reason)]


def hash_parts(*parts: object) -> str:
    """Hash the `str()` of each part. Results are stored, so neither this nor a caller's parts may change."""
    return hash_text("\0".join(map(str, parts)))[:20]


def convert_discord_id(raw_id: str | int) -> str:
    """Return the key for a Discord id read from a file. Raise ValueError if `raw_id` is not a number."""
    return build_discord_key(int(raw_id))

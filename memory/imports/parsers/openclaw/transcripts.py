"""Reads one OpenClaw agent's sessions from SQLite, from the older JSON Lines files, and from archives of both."""

import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _
from zstandard import ZstdDecompressor

from memory.imports import files
from memory.imports.deduplication import SYNTHETIC_KEY_PREFIX
from memory.imports.parsers.openclaw.databases import has_table, open_database, read_rows
from memory.imports.parsers.openclaw.events import SessionParser
from memory.imports.records import (
    ConversationRecord,
    Record,
    SkippedRecord,
    Source,
    build_skip_parser,
    convert_discord_id,
)
from memory.models import Conversation
from memory.utils.errors import ApplicationError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class TranscriptReader:
    def __init__(self, agent_directory: Path, owner_ids: frozenset[str]) -> None:
        session_directory = agent_directory / "sessions"
        self._database_path = agent_directory / "agent/openclaw-agent.sqlite"
        self._transcript_paths = sorted(
            [*session_directory.glob("*.jsonl*"), *session_directory.glob("cold/*.jsonl*")]
        )
        self._owner_ids = owner_ids
        self._conversations: dict[str, ConversationRecord] = {}
        self._session_keys: dict[str, str] = {}  # By session id or archive name.
        self.session_ids = set(map(_get_session_id, self._transcript_paths))  # Includes deleted sessions.
        # This metadata is optional. A damaged transcript or database is reported when it is parsed.
        with suppress(*files.READ_ERRORS):
            index = json.loads(
                files.read_text(session_directory / "sessions.json", "utf-8", files.MAX_JSON_BYTES)
            )
            self._session_keys |= {entry.get("sessionId"): key for key, entry in index.items()}
        with suppress(*files.READ_ERRORS), open_database(self._database_path) as database:
            self._load_metadata(database)

    def iter_sources(self) -> Iterator[Source]:
        if self._database_path.exists():
            yield self._database_path, self._parse_database
        for path in self._transcript_paths:
            if ".deleted." in path.name:
                yield path, build_skip_parser(_("deleted conversations"))
            elif path.is_file() and path.suffix != ".lock":
                yield path, self._parse_file

    def _load_metadata(self, database: sqlite3.Connection) -> None:
        self._conversations = {
            row["conversation_id"]: _parse_conversation(row) for row in read_rows(database, "conversations")
        }
        for table in ("session_windows", "session_transcript_archives"):
            for row in read_rows(database, table, "session_id, session_key"):
                self._session_keys[row["session_id"]] = row["session_key"]
                self.session_ids.add(row["session_id"])
        for row in read_rows(database, "session_transcript_cold_archives", "session_id, archive_name"):
            archive_id = _get_session_id(Path(row["archive_name"]))
            self._session_keys[archive_id] = self._get_session_key(row["session_id"])

    def _get_session_key(self, session_id: str) -> str:
        return self._session_keys.get(session_id, session_id)

    def _create_session_parser(self, session_id: str) -> SessionParser:
        return SessionParser(self._get_session_key(session_id), self._owner_ids, self._conversations)

    def _parse_file(self, path: Path, encoding: str) -> Iterator[Record]:
        files.validate_size(path.stat().st_size, files.MAX_JSON_BYTES)
        lines = (
            _decode_lines(path.read_bytes()) if path.suffix == ".zst" else files.read_lines(path, encoding)
        )
        return files.parse_json_lines(lines, self._create_session_parser(_get_session_id(path)).parse_event)

    def _parse_database(self, path: Path, encoding: str) -> Iterator[Record]:
        with open_database(path) as database:
            for table in ("session_transcript_archives", "session_transcript_cold_archives"):
                yield from files.parse_items(read_rows(database, table), self._parse_archive)
            # Older versions keep transcripts in files and lack this table. With neither, the query reports it.
            if has_table(database, "transcript_events") or not self._transcript_paths:
                rows = database.execute("SELECT DISTINCT session_id FROM transcript_events").fetchall()
                for (session_id,) in rows:
                    parse_row = partial(_parse_event_row, self._create_session_parser(session_id))
                    yield from files.parse_items(_read_active_events(database, session_id), parse_row)

    def _parse_archive(self, row: dict[str, Any]) -> Iterator[Record]:
        """Parse an archive stored in `row`. One stored as a file is a source of its own, and must exist."""
        if row.get("reason") == "deleted":
            yield SkippedRecord(_("deleted conversations"))
        elif row["archive_blob"]:
            lines = _decode_lines(row["archive_blob"])
            yield from files.parse_json_lines(
                lines, self._create_session_parser(row["session_id"]).parse_event
            )
        elif not any(path.name == Path(row["archive_name"]).name for path in self._transcript_paths):
            raise ApplicationError(_("The archive %(name)s is missing.") % {"name": row["archive_name"]})


def _read_active_events(database: sqlite3.Connection, session_id: str) -> Iterator[dict[str, Any]]:
    """Yield the event rows on the active branch, or all rows if none is recorded as active.

    A session is a tree, and its abandoned branches were never part of the conversation.
    """
    active_sequence_numbers = set()
    if has_table(database, "session_transcript_active_events"):
        query = "SELECT event_seq FROM session_transcript_active_events WHERE session_id = ?"
        active_sequence_numbers = {row["event_seq"] for row in database.execute(query, [session_id])}
    query = "SELECT * FROM transcript_events WHERE session_id = ? ORDER BY seq"
    for row in database.execute(query, [session_id]):
        if row["seq"] in active_sequence_numbers or not active_sequence_numbers:
            yield dict(row)


def _parse_event_row(session_parser: SessionParser, row: dict[str, Any]) -> Iterator[Record]:
    event_json = row["event_json"] or "".join(_decode_lines(row["event_zstd"]))
    return session_parser.parse_event(json.loads(event_json))


def _decode_lines(data: bytes) -> Iterator[str]:
    """Return the UTF-8 lines of `data`, decompressing it first if it is Zstandard."""
    if data.startswith(ZSTD_MAGIC):
        data = ZstdDecompressor().stream_reader(data, read_across_frames=True).read(files.MAX_JSON_BYTES + 1)
        files.validate_size(len(data), files.MAX_JSON_BYTES)
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="surrogateescape")


def _parse_conversation(row: dict[str, Any]) -> ConversationRecord:
    if row["kind"] == "direct":
        kind = Conversation.Kind.DM
        peer_channel_id = ""  # Here `peer_id` is the person, not the channel.
    else:
        kind = Conversation.Kind.THREAD if row["thread_id"] else Conversation.Kind.CHANNEL
        peer_channel_id = row["peer_id"]
    channel_id = str(row["thread_id"] or row["native_channel_id"] or peer_channel_id)
    # A label has the form "discord:GUILD_ID#NAME".
    guild_id, _separator, name = (row["label"] or "").removeprefix("discord:").rpartition("#")
    is_on_discord = row["channel"] == "discord" and channel_id.isdecimal()
    return ConversationRecord(
        key=convert_discord_id(channel_id)
        if is_on_discord
        else SYNTHETIC_KEY_PREFIX + row["conversation_id"],
        name=name or peer_channel_id,
        kind=kind,
        guild_id=guild_id if guild_id.isdecimal() else "",
    )


def _get_session_id(path: Path) -> str:
    return path.name.partition(".")[0]

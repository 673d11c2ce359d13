"""The state of one import run, shared by the writers."""

import datetime as dt
import os
from functools import cache
from pathlib import Path

from memory.imports import files
from memory.imports.legacy_masking import sanitize_legacy_text
from memory.imports.passage_index import PassageIndex
from memory.imports.records import (
    ASSISTANT,
    OWNER,
    AuthorRecord,
    ConversationRecord,
    DiaryLineRecord,
    MessageRecord,
    NoteDigest,
    UnreadableRecord,
    hash_parts,
)
from memory.imports.report import ImportReport, SkipReason
from memory.models import Conversation, ImportedFile, ImportRun, Person
from memory.services.tombstones import TombstoneMatcher
from memory.utils.keys import build_discord_key, is_discord_key
from memory.utils.text import collapse_whitespace, sanitize_text, truncate_text
from opoo.config import load_config

MAX_NAME_LENGTH = 200


class ImportContext:
    """Tracks the current file and the items seen so far, and caches the rows that imported rows refer to."""

    def __init__(self, report: ImportReport) -> None:
        self.report = report
        self.dry_run = report.dry_run
        # Keys and hashes of this run's items. A dry run stores nothing, so only this reveals its duplicates.
        self.seen_keys: set[str] = set()
        # For each JSON Lines message key, the hash of the first text that used it.
        self.first_text_hashes: dict[str, str] = {}
        # The item hashes that earlier runs recorded for the current file, by item key.
        self.previous_hashes: dict[str, str] = {}
        # Cached, because a thousand files may share one day or one title.
        self.get_passage_index = cache(PassageIndex)
        self._tombstone_matcher = TombstoneMatcher()
        self._owner_id = load_config().owner_id
        self._people: dict[AuthorRecord, Person] = {}
        self._conversations: dict[str, Conversation] = {}

    def start_file(self, path: Path, root: Path) -> None:
        """Make `path` the current file, and load its `previous_hashes`."""
        relative_path = files.normalize_name(os.path.relpath(path, root))
        self._file_name = files.normalize_name(path.name) if path == root else relative_path
        self._file_hash = hash_parts(os.path.normpath(f"{self.report.source}/{relative_path}"))
        self.previous_hashes = {}
        for imported_file in (
            ImportedFile.objects.filter(file_hash=self._file_hash).order_by("pk").iterator(10)
        ):
            self.previous_hashes |= imported_file.item_hashes

    def get_or_create_run(self) -> ImportRun:
        """Return the `ImportRun`, creating it on first use.

        An interrupted run of the same source is reused, so that one undo covers both attempts.
        """
        if self.report.import_run is None:
            self.report.import_run = ImportRun.objects.get_or_create(
                source=self.report.source, unfinished=True
            )[0]
        return self.report.import_run

    def record_item_hashes(self, item_hashes: dict[str, str]) -> None:
        """Store the hashes of items imported from the current file, by item key."""
        if item_hashes:
            self.get_or_create_run().files.create(file_hash=self._file_hash, item_hashes=item_hashes)

    def is_duplicate_note(self, note: NoteDigest) -> bool:
        """Return whether the current file is new and another file with the same content was imported."""
        if self.previous_hashes:
            return False
        conversation_keys = [
            key
            for imported_file in ImportedFile.objects.filter(file_hash=note.digest)
            for key in imported_file.item_hashes
        ]
        return (
            note.digest in self.seen_keys or Conversation.objects.filter(key__in=conversation_keys).exists()
        )

    def record_note_digest(self, note: NoteDigest) -> None:
        """Store `note.digest` with its conversation key, for `is_duplicate_note`."""
        self.seen_keys.add(note.digest)
        if self.report.import_run and not ImportedFile.objects.filter(file_hash=note.digest).exists():
            self.report.import_run.files.create(
                file_hash=note.digest, item_hashes={note.conversation_key: ""}
            )

    def report_skipped(self, reason: str | SkipReason) -> None:
        label = str(reason.value) if isinstance(reason, SkipReason) else reason
        self.report.skipped[label][self._file_name] += 1

    def report_unreadable(self, record: UnreadableRecord) -> None:
        self.report.unreadable[self._file_name].append(record)

    def is_forgotten(self, text: str, written_at: dt.datetime | None = None) -> bool:
        """Return whether `text` contains forgotten text.

        A tombstone older than `written_at` does not count: the owner chose to write the text again.
        """
        return any(
            not written_at or written_at <= tombstone.created_at
            for tombstone in self._tombstone_matcher.find_matches(text)
        )

    def is_record_forgotten(
        self, record: MessageRecord | DiaryLineRecord, written_at: dt.datetime | None
    ) -> bool:
        return any(self.is_forgotten(text, written_at) for text in {record.text, record.legacy_text})

    def get_or_create_person(self, author: AuthorRecord) -> Person:
        if author not in self._people:
            self._people[author] = self._resolve_author(author)
        return self._people[author]

    def get_or_create_conversation(
        self, record: ConversationRecord, author: AuthorRecord | None = None
    ) -> Conversation:
        """Return the conversation for `record`. A new one with no name is named after `author`.

        An existing one is not updated: its name and readers from Discord are more reliable than a file's.
        """
        if record.key not in self._conversations:
            raw_name = record.name or (author.name if author else "")
            name = _clean_name(raw_name)
            if self.is_forgotten(name) or self.is_forgotten(sanitize_legacy_text(raw_name)):
                name = "…"
            self._conversations[record.key] = Conversation.objects.get_or_create(
                key=files.normalize_name(record.key),
                defaults={"name": name, "kind": record.kind, "guild_id": record.guild_id},
            )[0]
        return self._conversations[record.key]

    def _resolve_author(self, author: AuthorRecord) -> Person:
        """Return the person for `author`. A file can attribute text to the owner, but never grants that role."""
        if author.key == ASSISTANT.key or author.role == ASSISTANT.role:
            return Person.get_assistant()
        key = files.normalize_name(author.key)
        if self._owner_id and is_discord_key(key):
            is_owner = key == build_discord_key(self._owner_id)
        else:
            is_owner = key == OWNER.key or author.role == OWNER.role
        if is_owner:
            return Person.objects.filter(key=key, role=Person.Role.OWNER).first() or Person.get_owner()
        role = Person.Role.BOT if author.role in Person.BOT_ROLES else Person.Role.GUEST
        defaults = {"name": _clean_name(author.name), "role": role}
        return Person.objects.get_or_create(key=key, defaults=defaults)[0]


def _clean_name(name: str) -> str:
    return truncate_text(collapse_whitespace(sanitize_text(name)), MAX_NAME_LENGTH) or "?"

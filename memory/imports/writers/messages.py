"""Stores imported messages: inserts new ones, and updates changed ones unless the stored copy changed too."""

import datetime as dt
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q

from memory.imports.context import ImportContext
from memory.imports.deduplication import (
    AUTOMATED_ROLES,
    SNAPSHOT_KEY_PREFIX,
    BotMessage,
    find_duplicate_keys,
    find_snapshot_duplicates,
)
from memory.imports.parsers import jsonl
from memory.imports.records import MessageRecord, hash_parts
from memory.imports.report import ImportedKind, SkipReason
from memory.models import Conversation, Message
from memory.services import tombstones
from memory.services.messages import edit_message, store_messages


class StoredMessage(NamedTuple):
    text_hash: str
    modified_at: dt.datetime
    import_run_id: int | None


def import_messages(context: ImportContext, batch: list[MessageRecord]) -> None:
    """Classify the records of `batch`, and store the new and changed ones in one transaction."""
    classifier = BatchClassifier(context, batch)
    new_records: list[MessageRecord] = []
    changed_records: list[MessageRecord] = []
    for record in batch:
        outcome = classifier.classify_record(record)
        if isinstance(outcome, SkipReason):
            context.report_skipped(outcome)
            continue
        if outcome == ImportedKind.MESSAGE:
            new_records.append(record)
        else:
            changed_records.append(record)
        context.seen_keys.add(record.key)
        context.report.imported_counts[outcome] += 1
    if (new_records or changed_records) and not context.dry_run:
        with transaction.atomic():
            insert_messages(context, new_records)
            for record in changed_records:
                edit_message(record.key, record.text, record.edited_at)
            context.record_item_hashes(
                {record.key: _hash_message_text(record.text) for record in new_records + changed_records}
            )


class BatchClassifier:
    """Decides whether to insert, update or skip each record of a batch, using a few queries for all of it."""

    def __init__(self, context: ImportContext, batch: list[MessageRecord]) -> None:
        self.context = context
        self.stored_messages = _load_stored_messages(
            [key for record in batch for key in (record.key, record.parent_key) if key]
        )
        reassigned_keys = _resolve_key_collisions(context, batch, self.stored_messages)
        self.stored_messages |= _load_stored_messages(reassigned_keys)
        self.tombstoned_keys = tombstones.get_tombstoned_keys(record.key for record in batch)
        self.duplicate_keys = self._find_duplicate_keys([(record, record.text) for record in batch])
        if any(record.legacy_text != record.text for record in batch):
            self.duplicate_keys |= self._find_duplicate_keys(
                [(record, record.legacy_text) for record in batch]
            )
        off_record_conversations = Conversation.objects.filter(
            Q(off_record=True) | Q(parent__off_record=True)
        )
        self.off_record_keys = set(off_record_conversations.values_list("key", flat=True))

    def classify_record(self, record: MessageRecord) -> ImportedKind | SkipReason:
        """Return MESSAGE to insert `record`, CHANGE to update it, or the reason to skip it."""
        if self.off_record_keys & {record.conversation.key, record.conversation.parent_key}:
            return SkipReason.OFF_RECORD
        if record.key in self.tombstoned_keys or self.context.is_record_forgotten(record, record.sent_at):
            return SkipReason.FORGOTTEN
        previous_hash = self.context.previous_hashes.get(record.key)
        if stored := self.stored_messages.get(record.key):
            return ImportedKind.CHANGE if _is_newer(record, stored, previous_hash) else SkipReason.DUPLICATE
        # A missing snapshot turn may have been replaced by its original, rather than deleted by the owner.
        if previous_hash and not record.key.startswith(SNAPSHOT_KEY_PREFIX):
            return SkipReason.CHANGED_BY_OWNER
        if record.key in self.context.seen_keys or record.key in self.duplicate_keys:
            return SkipReason.DUPLICATE
        return self._classify_attachment(record) if record.parent_key else ImportedKind.MESSAGE

    def _find_duplicate_keys(self, record_texts: list[tuple[MessageRecord, str]]) -> set[str]:
        """Return the keys of the records whose text is stored under another key."""
        new_replies = [
            BotMessage(record.key, record.conversation.key, record.sent_at, text)
            for record, text in record_texts
            if record.author.role in AUTOMATED_ROLES and record.key not in self.stored_messages
        ]
        return find_duplicate_keys(new_replies) | find_snapshot_duplicates(
            (record.key, record.sent_at, text) for record, text in record_texts
        )

    def _classify_attachment(self, record: MessageRecord) -> ImportedKind | SkipReason:
        if parent := self.stored_messages.get(record.parent_key):
            # If the bot stored the parent, it stored the attachments too, under different keys.
            return ImportedKind.MESSAGE if parent.import_run_id else SkipReason.DUPLICATE
        return ImportedKind.MESSAGE if record.parent_key in self.context.seen_keys else SkipReason.FORGOTTEN


def insert_messages(context: ImportContext, records: list[MessageRecord]) -> None:
    """Insert `records`, with attachments last because they refer to their parent messages."""
    store_messages([_build_message(context, record) for record in records if not record.parent_key])
    if attachments := [record for record in records if record.parent_key]:
        parents = Message.objects.in_bulk([record.parent_key for record in attachments], field_name="key")
        store_messages(
            [_build_message(context, record, parents.get(record.parent_key)) for record in attachments]
        )


def _hash_message_text(text: str) -> str:
    return hash_parts(text)[:8]


def _load_stored_messages(keys: list[str]) -> dict[str, StoredMessage]:
    rows = Message.objects.filter(key__in=keys).values_list(
        "key", "text", "edited_at", "sent_at", "import_run"
    )
    return {
        key: StoredMessage(_hash_message_text(text), edited_at or sent_at, import_run_id)
        for key, text, edited_at, sent_at, import_run_id in rows
    }


def _resolve_key_collisions(
    context: ImportContext, batch: list[MessageRecord], stored_messages: dict[str, StoredMessage]
) -> list[str]:
    """Append the text hash to each JSON Lines key that a different text already uses. Return the new keys."""
    reassigned_keys = []
    for record in batch:
        if not record.key.startswith(jsonl.KEY_PREFIX):
            continue
        # The hash becomes part of a stored key, so it must not depend on the current masking rules.
        text_hash = _hash_message_text(record.legacy_text)
        stored = stored_messages.get(record.key)
        # If the stored message came from the current file, a different text is an edit, not a collision.
        first_hash = text_hash
        if stored and record.key not in context.previous_hashes and not _has_same_text(record, stored):
            first_hash = stored.text_hash
        if context.first_text_hashes.setdefault(record.key, first_hash) != text_hash:
            record.key += f":{text_hash}"
            reassigned_keys.append(record.key)
    return reassigned_keys


def _has_same_text(record: MessageRecord, stored: StoredMessage) -> bool:
    return any(stored.text_hash == _hash_message_text(text) for text in (record.text, record.legacy_text))


def _is_newer(record: MessageRecord, stored: StoredMessage, previous_hash: str | None) -> bool:
    """Return whether the text differs, and `stored` is unchanged since its import or predates the edit."""
    if _has_same_text(record, stored):
        return False
    if stored.text_hash == previous_hash:
        return True
    return record.edited_at is not None and record.edited_at > stored.modified_at


def _build_message(context: ImportContext, record: MessageRecord, parent: Message | None = None) -> Message:
    return Message(
        key=record.key,
        conversation=context.get_or_create_conversation(record.conversation, record.author),
        author=context.get_or_create_person(record.author),
        text=record.text,
        sent_at=record.sent_at,
        edited_at=record.edited_at,
        kind=record.kind,
        reply_to=record.reply_to,
        parent_message=parent,
        diary_status=record.diary_status,
        is_direct_only=record.is_direct_only,
        import_run=context.get_or_create_run(),
    )

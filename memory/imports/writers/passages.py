"""Stores a file's diary lines and note passages. They have no ids, so edits are detected by similarity.

A passage that is no longer in the file is kept, so that an accidentally truncated file deletes nothing.
"""

import datetime as dt
from collections import defaultdict
from itertools import islice, pairwise

from django.db import transaction

from memory.imports.context import ImportContext
from memory.imports.passage_index import PassageGroupKey, PassageIndex, hash_passage
from memory.imports.records import DiaryLineRecord, MessageRecord
from memory.imports.report import ImportedKind, SkipReason
from memory.imports.writers import messages
from memory.index import index_items
from memory.models import Audience, DiaryEntry, DiaryLine, Message
from memory.services import tombstones
from memory.services.messages import edit_message
from memory.utils.dates import get_day_start
from memory.utils.iterables import BATCH_SIZE, split_batches

PassageRecord = DiaryLineRecord | MessageRecord

MIN_EDIT_SIMILARITY = 1 / 3
MAX_COMPARED_PASSAGES = 100


def import_passages(context: ImportContext, passages: list[PassageRecord]) -> None:
    """Store the new and changed `passages` of the current file, one day or note at a time."""
    groups: dict[PassageGroupKey, list[PassageRecord]] = defaultdict(list)
    for passage in passages:
        groups[_get_group_key(passage)].append(passage)
    imported_hashes = set(context.previous_hashes.values())
    for group_key, group in groups.items():
        index = context.get_passage_index(group_key)
        new_passages, changed_passages = _classify_passages(
            context, index, [passage for passage in group if passage.text], imported_hashes
        )
        kind = ImportedKind.NOTE if isinstance(group_key, str) else ImportedKind.LINE
        context.report.imported_counts[kind] += len(new_passages)
        context.report.imported_counts[ImportedKind.CHANGE] += len(changed_passages)
        if context.dry_run:
            continue
        if isinstance(group_key, dt.date) and not group[0].text:
            DiaryEntry.objects.get_or_create(day=group_key)
        for batch in split_batches(new_passages, BATCH_SIZE):
            _insert_passages(context, batch)
        for batch in split_batches(changed_passages, BATCH_SIZE):
            _update_passages(context, batch)
        for passage in new_passages + changed_passages:
            index.set_text(passage.key, passage.text)


def _classify_passages(
    context: ImportContext, index: PassageIndex, passages: list[PassageRecord], imported_hashes: set[str]
) -> tuple[list[PassageRecord], list[PassageRecord]]:
    """Return the new and the changed passages, and report the rest as skipped.

    A changed passage gets the key of the row that it replaces. `imported_hashes` are the hashes of the
    passages that earlier runs imported from the current file.
    """
    group_key = index.group_key
    passage_hashes = [_select_passage_hash(index, passage, imported_hashes) for passage in passages]
    removed_texts = _find_removed_passages(index, context.previous_hashes, set(passage_hashes))
    tombstoned_keys = tombstones.get_tombstoned_keys(
        key for passage in passages for key in _get_tombstone_keys(passage)
    )
    written_at = get_day_start(group_key) if isinstance(group_key, dt.date) else None
    new_passages = []
    changed_passages = []
    for passage, passage_hash in zip(passages, passage_hashes, strict=True):
        is_tombstoned = not tombstoned_keys.isdisjoint(_get_tombstone_keys(passage))
        if index.hash_counts[passage_hash] or passage_hash in context.seen_keys:
            context.report_skipped(SkipReason.DUPLICATE)
        elif is_tombstoned or context.is_record_forgotten(passage, written_at):
            context.report_skipped(SkipReason.FORGOTTEN)
        elif passage_hash in imported_hashes or (
            passage.key in index.text_by_key and passage.key not in context.previous_hashes
        ):
            context.report_skipped(SkipReason.CHANGED_BY_OWNER)
        elif not (previous_key := _find_previous_version(passage, removed_texts)):
            # A row keeps its key when its text is updated, so the key of this text may be in use.
            while passage.key in index.text_by_key:
                passage.key += "+"
            new_passages.append(passage)
        elif (
            hash_passage(group_key, removed_texts.pop(previous_key)) != context.previous_hashes[previous_key]
        ):
            context.report_skipped(SkipReason.CHANGED_BY_OWNER)
        else:
            passage.key = previous_key
            changed_passages.append(passage)
        context.seen_keys.add(passage_hash)
    return new_passages, changed_passages


def _select_passage_hash(index: PassageIndex, passage: PassageRecord, imported_hashes: set[str]) -> str:
    """Return the hash of the passage's `legacy_text` if that was stored or imported, or else of its `text`."""
    if passage.legacy_text != passage.text:
        legacy_hash = hash_passage(index.group_key, passage.legacy_text)
        if index.hash_counts[legacy_hash] or legacy_hash in imported_hashes:
            return legacy_hash
    return hash_passage(index.group_key, passage.text)


def _find_removed_passages(
    index: PassageIndex, previous_hashes: dict[str, str], current_hashes: set[str]
) -> dict[str, str]:
    """Return, by key, the stored texts that came from the current file and are no longer in it."""
    stored_texts = index.text_by_key
    # Either mapping can be very large, so iterate over the smaller one.
    return {
        key: stored_texts[key]
        for key in min(stored_texts, previous_hashes, key=len)
        if key in stored_texts and key in previous_hashes and previous_hashes[key] not in current_hashes
    }


def _get_tombstone_keys(passage: PassageRecord) -> list[str]:
    """Return the keys whose tombstones exclude `passage`, including those of an exported line's sources."""
    if isinstance(passage, DiaryLineRecord):
        text_keys = [
            tombstones.build_line_text_key(passage.day, text) for text in (passage.text, passage.legacy_text)
        ]
        return [passage.key, *text_keys, *passage.source_keys]
    return [passage.key]


def _find_previous_version(passage: PassageRecord, removed_texts: dict[str, str]) -> str | None:
    """Return the key of the removed passage of which `passage` is most likely an edit."""
    if passage.key in removed_texts:
        return passage.key
    similarities = {
        key: _compute_similarity(passage.text, text)
        for key, text in islice(removed_texts.items(), MAX_COMPARED_PASSAGES)
    }
    similar_keys = (key for key, similarity in similarities.items() if similarity >= MIN_EDIT_SIMILARITY)
    return max(similar_keys, key=similarities.__getitem__, default=None)


def _compute_similarity(first_text: str, second_text: str) -> float:
    """Return Dice's coefficient over character bigrams, which needs no tokenizer."""
    first_bigrams = set(pairwise(f" {first_text} "))
    second_bigrams = set(pairwise(f" {second_text} "))
    return 2 * len(first_bigrams & second_bigrams) / (len(first_bigrams) + len(second_bigrams))


@transaction.atomic
def _insert_passages(context: ImportContext, passages: list[PassageRecord]) -> None:
    if lines := [passage for passage in passages if isinstance(passage, DiaryLineRecord)]:
        _insert_diary_lines(context, lines)
    if notes := [passage for passage in passages if isinstance(passage, MessageRecord)]:
        messages.insert_messages(context, notes)
    _record_passage_hashes(context, passages)


@transaction.atomic
def _update_passages(context: ImportContext, passages: list[PassageRecord]) -> None:
    for passage in passages:
        if isinstance(passage, MessageRecord):
            edit_message(passage.key, passage.text, passage.edited_at)
        else:
            lines = DiaryLine.objects.filter(key=passage.key, origin=DiaryLine.Origin.IMPORTED)
            # Reset the audience: the owner may have widened it for the old text, but not for the new.
            lines.update(text=passage.text, audience=Audience.get_owner_only())
            index_items(lines)
    _record_passage_hashes(context, passages)


def _record_passage_hashes(context: ImportContext, passages: list[PassageRecord]) -> None:
    context.record_item_hashes(
        {passage.key: hash_passage(_get_group_key(passage), passage.text) for passage in passages}
    )


def _insert_diary_lines(context: ImportContext, records: list[DiaryLineRecord]) -> None:
    """Insert `records`, which must all have the same day."""
    entry = DiaryEntry.objects.update_or_create(day=records[0].day, defaults={"has_had_lines": True})[0]
    audience = Audience.get_owner_only()
    import_run = context.get_or_create_run()
    lines = DiaryLine.objects.bulk_create(
        DiaryLine(
            key=record.key,
            text=record.text,
            sensitivity=record.sensitivity,
            entry=entry,
            origin=DiaryLine.Origin.IMPORTED,
            audience=audience,
            import_run=import_run,
        )
        for record in records
    )
    for record, line in zip(records, lines, strict=True):
        if record.source_keys:
            line.messages.add(
                *Message.objects.filter(key__in=record.source_keys).values_list("pk", flat=True)
            )
    index_items(lines)


def _get_group_key(passage: PassageRecord) -> PassageGroupKey:
    return passage.day if isinstance(passage, DiaryLineRecord) else passage.conversation.key

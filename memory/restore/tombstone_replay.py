"""Deletes from a copy of a backup what was forgotten or deleted after the backup was made."""

import datetime as dt
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from django.db.models import QuerySet

from memory.forgetting.execute import delete_planned_rows, mark_uncited_messages_pending
from memory.forgetting.plan import DeletionPlan, expand_plan
from memory.lineage import lineage
from memory.models import DiaryLine, Memory, Message, Tombstone
from memory.restore.text_recovery import recover_texts
from memory.services.messages import begin_bulk_delete, delete_messages
from memory.services.tombstones import build_line_text_key, build_memory_key, iter_row_keys
from memory.utils.iterables import BATCH_SIZE, split_batches
from memory.utils.text import hash_text

# Runs on backups of every version. `Tombstone` pins these table and column names.
_TOMBSTONES_SQL = "SELECT digest, length, checksum, at FROM memory_forgotten"


def read_tombstones(database: sqlite3.Connection) -> list[Tombstone]:
    return [
        Tombstone(digest, length, checksum, dt.datetime.fromisoformat(timestamp).replace(tzinfo=dt.UTC))
        for digest, length, checksum, timestamp in database.execute(_TOMBSTONES_SQL)
    ]


def select_newer_tombstones(tombstones: Iterable[Tombstone], applied: Iterable[Tombstone]) -> list[Tombstone]:
    """Return the latest of `tombstones` for each digest that `applied` lacks or has with an earlier time."""
    applied_times: Mapping[str, dt.datetime] = {
        tombstone.digest: tombstone.created_at for tombstone in applied
    }
    oldest_first = sorted(tombstones, key=lambda tombstone: tombstone.created_at)
    latest_by_digest = {tombstone.digest: tombstone for tombstone in oldest_first}
    return [
        tombstone
        for digest, tombstone in latest_by_digest.items()
        if digest not in applied_times or tombstone.created_at > applied_times[digest]
    ]


def replay_tombstones(tombstones: list[Tombstone]) -> None:
    """Store `tombstones`, and delete the rows that they match and all that derives from those."""
    digests = {tombstone.digest for tombstone in tombstones}
    plan = DeletionPlan(texts=recover_texts(tombstones))
    for model, node in lineage.nodes.items():
        if node.text_fields:
            row_keys = iter_row_keys(model._default_manager.all())
            plan.ids[model].update(pk for pk, key in row_keys if hash_text(key) in digests)
    # Version 0.1.0 created no row tombstones.
    plan.ids[Memory].update(_find_ids(Memory.objects.all(), digests, build_memory_key, "text"))
    lines = DiaryLine.objects.all()
    plan.ids[DiaryLine].update(_find_ids(lines, digests, str, "key"))
    plan.ids[DiaryLine].update(_find_ids(lines, digests, build_line_text_key, "entry__day", "text"))
    with begin_bulk_delete():
        delete_planned_rows(expand_plan(plan))
        # The remaining messages were deleted on Discord, which keeps the memories that cite them.
        for ids in split_batches(_find_ids(Message.objects.all(), digests, str, "key"), BATCH_SIZE):
            _delete_generated_lines(ids)
            delete_messages(Message.objects.filter(pk__in=ids))
        Tombstone.objects.bulk_create(
            tombstones, update_conflicts=True, unique_fields=["digest"], update_fields=["created_at"]
        )


def _delete_generated_lines(message_ids: Collection[int]) -> None:
    """Delete the generated lines that cite `message_ids`. The next diary run covers their other messages."""
    plan = DeletionPlan()
    plan.ids[Message].update(message_ids)
    plan.add_rows(DiaryLine.objects.filter(origin__in=DiaryLine.GENERATED_ORIGINS, messages__in=message_ids))
    mark_uncited_messages_pending(plan)
    lineage.inherit_citations(plan.get_rows(DiaryLine))
    plan.get_rows(DiaryLine).delete()


def _find_ids(
    rows: QuerySet[Any], digests: set[str], build_key: Callable[..., str], *fields: str
) -> list[int]:
    return [pk for pk, *values in rows.values_list("pk", *fields) if hash_text(build_key(*values)) in digests]

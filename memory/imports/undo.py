"""Actions on a finished import: approving its persona and rules, or undoing it."""

import time
from collections.abc import Iterator
from typing import Any, TypeVar

from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from memory.imports.hooks import routine_import_hook
from memory.models import (
    Conversation,
    DiaryEntry,
    DiaryLine,
    DreamingCandidate,
    ImportedFile,
    ImportRun,
    Memory,
    MemoryChange,
    Person,
    Settings,
)
from memory.services.memories import Actor
from memory.services.messages import begin_bulk_delete, delete_messages
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.iterables import BATCH_SIZE, split_batches
from memory.utils.keys import DISCORD_KEY_PREFIX

QuerySetT = TypeVar("QuerySetT", bound=QuerySet[Any])

DELETE_BATCH_SIZE = 5000
# Lets other writers in between batches. SQLite has no lock queue: a blocked writer retries every 0.1 seconds.
BATCH_DELAY_SECONDS = 0.12


def get_import_run(number: int) -> ImportRun:
    if import_run := ImportRun.objects.filter(pk=number).first():
        return import_run
    raise ApplicationError(_("There is no import number %(number)d.") % {"number": number})


def approve_instructions(import_run: ImportRun) -> None:
    """Copy the persona and rules of `import_run` into `Settings`, where they apply to every conversation."""
    instructions = {name: text for name in ("persona", "rules") if (text := getattr(import_run, name))}
    if not instructions:
        raise ApplicationError(
            _("Import number %(number)d has no persona or rules.") % {"number": import_run.pk}
        )
    Settings.objects.update(**instructions)


def undo_import(import_run: ImportRun) -> None:
    """Delete the rows that `import_run` added, except those that the owner has edited, reviewed or resumed.

    No tombstones are created, so the same files can be imported again.
    """
    with locks.acquire_lock_nowait("ingest"):
        conversation_ids = set(import_run.messages.values_list("conversation", flat=True))
        person_ids = set(import_run.messages.values_list("author", flat=True))
        with transaction.atomic():
            _delete_statements(import_run)
        _delete_diary_lines(import_run)
        for messages in _iter_throttled_batches(import_run.messages.all()):
            with begin_bulk_delete():
                delete_messages(messages)
        with transaction.atomic():
            _remove_later_item_hashes(import_run)
            import_run.delete()
            _delete_unused_rows(conversation_ids, person_ids)


def _iter_throttled_batches(rows: QuerySetT) -> Iterator[QuerySetT]:
    for ids in split_batches(list(rows.order_by("pk").values_list("pk", flat=True)), DELETE_BATCH_SIZE):
        yield rows.filter(pk__range=(ids[0], ids[-1]))
        time.sleep(BATCH_DELAY_SECONDS)


def _delete_statements(import_run: ImportRun) -> None:
    DreamingCandidate.objects.filter(
        import_run=import_run, status__in=DreamingCandidate.OPEN_STATUSES
    ).delete()
    owner_changes = MemoryChange.objects.exclude(actor__in=[Actor.SYSTEM, Actor.DREAM])
    Memory.objects.filter(import_run=import_run).exclude(pk__in=owner_changes.values("memory")).delete()
    routine_import_hook.get_handler().delete_paused_routines(import_run)


def _delete_diary_lines(import_run: ImportRun) -> None:
    for lines in _iter_throttled_batches(import_run.lines.filter(origin=DiaryLine.Origin.IMPORTED)):
        with begin_bulk_delete():
            entry_ids = set(lines.values_list("entry", flat=True))
            lines.delete()
            DiaryEntry.objects.filter(pk__in=entry_ids, lines=None).delete()


def _remove_later_item_hashes(import_run: ImportRun) -> None:
    """Remove the items of `import_run` from the hashes of later runs.

    A later run records a hash when it updates an item. With that hash and no row, the next import would
    conclude that the owner deleted the item, and skip it.
    """
    undone_keys = {key for imported_file in import_run.files.all() for key in imported_file.item_hashes}
    later_files = ImportedFile.objects.filter(
        import_run__gt=import_run.pk, file_hash__in=import_run.files.values("file_hash")
    )
    for later_file in later_files:
        later_file.item_hashes = {
            key: item_hash for key, item_hash in later_file.item_hashes.items() if key not in undone_keys
        }
        later_file.save()


def _delete_unused_rows(conversation_ids: set[int], person_ids: set[int]) -> None:
    """Delete those of the conversations and people that have no messages left.

    Discord's are kept: they hold the owner's settings, and the people may be readers of other conversations.
    """
    for ids in split_batches(conversation_ids, BATCH_SIZE):
        conversations = Conversation.objects.filter(pk__in=ids, messages=None, reader_ids__isnull=True)
        conversations.exclude(key__startswith=DISCORD_KEY_PREFIX).delete()
    for ids in split_batches(person_ids, BATCH_SIZE):
        people = Person.objects.filter(
            pk__in=ids, messages=None, role__in=[Person.Role.GUEST, Person.Role.BOT]
        )
        people.exclude(key__startswith=DISCORD_KEY_PREFIX).delete()

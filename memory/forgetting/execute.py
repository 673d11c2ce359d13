"""Deletes the rows of a `DeletionPlan` and creates their tombstones."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain, starmap
from pathlib import Path

from django.db import connection
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.forgetting.backup_search import find_backups_containing
from memory.forgetting.export_search import ExportSearch
from memory.forgetting.plan import DeletionPlan, DeletionTarget, build_deletion_plan, expand_plan
from memory.forgetting.vacuum import vacuum_database
from memory.lineage import lineage
from memory.models import DiaryLine, Memory, MemoryChange, Message
from memory.services import tombstones
from memory.services.memories import flag_for_review
from memory.services.memory_history import cancel_upcoming_replacement
from memory.services.messages import begin_bulk_delete
from memory.storage import backups
from memory.utils.iterables import split_batches
from memory.utils.wal import truncate_wal

DELETE_BATCH_SIZE = 5000  # Django binds one SQLite variable per row


def forget_targets(*targets: DeletionTarget) -> list[Path]:
    return execute_plan(build_deletion_plan(*targets))


def execute_plan(plan: DeletionPlan) -> list[Path]:
    """Delete the rows of `plan`, vacuum the database and update the nightly export.

    Return the paths that may still contain the deleted text.
    """
    with begin_bulk_delete():
        # Adds the rows stored since `plan` was built. The full scan ran without the write lock.
        expand_plan(plan)
        export_search = ExportSearch(plan)
        _create_tombstones(plan)
        delete_planned_rows(plan)

    with ThreadPoolExecutor() as executor:
        vacuum = executor.submit(vacuum_database)
        backup_paths = find_backups_containing(plan, backups.wait_for_backups())
    # Last, because the search reads the database and would block the checkpoint.
    is_erased = truncate_wal() and vacuum.result()
    database_paths = [] if is_erased else [Path(connection.settings_dict["NAME"])]
    return [*database_paths, *backup_paths, *export_search.update_and_search()]


def delete_planned_rows(plan: DeletionPlan) -> None:
    """Make the changes of the expanded `plan`. The caller must be inside `begin_bulk_delete`."""
    retained_memories = list(plan.get_weakened_memories())
    mark_uncited_messages_pending(plan)
    _cancel_upcoming_replacements(plan)
    _redact_fields(plan)
    _delete_rows(plan)
    for memory in retained_memories:
        flag_for_review(memory, _("A message that it rests on was deleted or changed."))


def format_deletion_result(remaining_paths: list[Path]) -> str:
    if not remaining_paths:
        return _("Forgotten.")
    return "\n".join([_("Forgotten. These files still hold it:"), *map(str, remaining_paths)])


def mark_uncited_messages_pending(plan: DeletionPlan) -> None:
    """Have the next diary run cover the other messages of each line that is deleted with one of its messages."""
    # Subqueries on the through table: with joins, SQLite compares every line with every message.
    citations = DiaryLine.messages.through.objects
    line_ids = citations.filter(message__in=plan.get_rows(Message)).values("diaryline")
    deleted_lines = DiaryLine.objects.filter(pk__in=line_ids, import_run=None)
    cited_by_deleted = citations.filter(diaryline__in=deleted_lines).values("message")
    cited_by_retained = citations.exclude(diaryline__in=plan.get_rows(DiaryLine)).values("message")
    messages = Message.objects.filter(pk__in=cited_by_deleted, diary_status=Message.DiaryStatus.WRITTEN)
    messages.exclude(pk__in=cited_by_retained).update(diary_status=Message.DiaryStatus.PENDING)


def _cancel_upcoming_replacements(plan: DeletionPlan) -> None:
    """Keep the memories in force that a deleted memory would have replaced on a later day."""
    replacements = plan.get_rows(Memory).filter(replaced_by=None, applies_from__gt=timezone.localdate())
    for memory in replacements:
        cancel_upcoming_replacement(memory, MemoryChange.Actor.SYSTEM)


def _create_tombstones(plan: DeletionPlan) -> None:
    lines = plan.get_rows(DiaryLine)
    keys = chain(
        plan.get_rows(Message).values_list("key", flat=True),
        map(tombstones.build_line_source_key, plan.iter_sources_of_forgotten_lines()),
        lines.values_list("key", flat=True),
        starmap(tombstones.build_line_text_key, lines.values_list("entry__day", "text")),
        map(tombstones.build_memory_key, plan.get_rows(Memory).values_list("text", flat=True)),
        (key for model in list(plan.ids) for _pk, key in tombstones.iter_row_keys(plan.get_rows(model))),
    )
    tombstones.create_key_tombstones(keys)
    for text in plan.texts:
        tombstones.create_text_tombstone(text)


def _redact_fields(plan: DeletionPlan) -> None:
    for rows, field_name in plan.iter_changed_rows():
        rows.update(**{field_name: lineage.nodes[rows.model].replaceable_fields[field_name]})


def _delete_rows(plan: DeletionPlan) -> None:
    for model, ids in plan.ids.items():
        for batch in split_batches(ids, DELETE_BATCH_SIZE):
            model._default_manager.filter(pk__in=batch).delete()

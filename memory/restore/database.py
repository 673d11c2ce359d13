"""Replaces the database with a backup. It also works when the current database cannot be opened."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from django.db import connection
from django.utils.translation import gettext as _

from memory.lineage import lineage
from memory.models import Settings, Tombstone
from memory.restore.tombstone_replay import read_tombstones, replay_tombstones, select_newer_tombstones
from memory.services.tombstones import build_revocation_key, create_key_tombstones, get_tombstoned_keys
from memory.storage import backups, copies, integrity
from memory.storage.migrate import prepare_database
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.files import copy_database_temporarily, get_wal_path

PROCESS_LOCK_NAMES = ("serve", "bot", "worker", "indexer", "ingest")


class DatabaseInUseError(ApplicationError):
    def __init__(self) -> None:
        super().__init__(
            _("opoo is running for this data directory; stop it, and any `opoo mcp`, before restoring.")
        )


class RestoreResult(NamedTuple):
    replaced_path: Path | None  # where the previous database was moved
    disabled_export_directory: str
    has_replayed_tombstones: bool


def restore_database(source: Path, *, with_forgotten: bool = False) -> RestoreResult:
    """Replace the database with `source`, migrate it, and turn the nightly export off.

    Unless `with_forgotten` is true, what was forgotten after the backup is deleted again.
    """
    if not source.is_file():
        raise ApplicationError(_("%(path)s is not a file.") % {"path": source})
    live_path = Path(connection.settings_dict["NAME"])
    with _acquire_process_locks(), copy_database_temporarily(source) as copy_path:
        with suppress(sqlite3.DatabaseError):  # `verify_database` reports the cause
            copies.merge_wal(copy_path)  # a database copied by hand may have one
        backups.verify_database(copy_path)
        # The copy is complete before it replaces the database, so an interruption revives nothing.
        export_directory, has_replayed_tombstones = _prepare_copy(copy_path, live_path, with_forgotten)
        (restored_path := copy_path.with_name("restored.sqlite3")).touch(0o600)
        copies.write_compacted_copy(copy_path, restored_path)
        with locks.acquire_lock("migration"):
            connection.close()
            replaced_path = _move_to_backups(live_path)
            restored_path.replace(live_path)
        integrity.accept_losses()
        prepare_database()
        integrity.check_row_counts()
        backups.delete_off_record_text([replaced_path] if replaced_path else [])
    return RestoreResult(replaced_path, export_directory, has_replayed_tombstones)


@contextmanager
def _acquire_process_locks() -> Iterator[None]:
    with ExitStack() as stack:
        try:
            for name in PROCESS_LOCK_NAMES:
                stack.enter_context(locks.acquire_lock_nowait(name))
        except locks.LockHeldError:
            raise DatabaseInUseError from None
        yield


def _prepare_copy(copy_path: Path, live_path: Path, with_forgotten: bool) -> tuple[str, bool]:
    """Migrate the copy and replay newer tombstones. Return its export directory, and whether there were any."""
    known_tombstones: list[Tombstone] = []
    id_counters: list[tuple[str, int]] = []
    for path in [*backups.list_backups(), live_path]:
        with suppress(sqlite3.DatabaseError), _open_database(path, is_live=path == live_path) as database:
            id_counters += database.execute("SELECT name, seq FROM sqlite_sequence")
            known_tombstones += read_tombstones(database)
    with copies.use_database(copy_path):
        copies.run_migrations()
        _advance_id_counters(id_counters)
        # The next export would delete every exported file that is newer than the backup.
        export_directory = Settings.load().export_directory
        Settings.objects.update(export_directory="")
        tombstones = select_newer_tombstones(known_tombstones, Tombstone.objects.all())
        if with_forgotten:
            # Other backups keep `tombstones`, and a later restore must not apply them to this database's backups.
            create_key_tombstones(map(build_revocation_key, tombstones))
            return export_directory, False
        revoked_keys = get_tombstoned_keys(map(build_revocation_key, tombstones))
        tombstones = [
            tombstone for tombstone in tombstones if build_revocation_key(tombstone) not in revoked_keys
        ]
        if tombstones:
            replay_tombstones(tombstones)
    return export_directory, bool(tombstones)


def _open_database(path: Path, *, is_live: bool) -> closing[sqlite3.Connection]:
    if is_live:  # `open_read_only` would ignore its WAL
        return closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True))
    return backups.open_read_only(path)


def _advance_id_counters(id_counters: list[tuple[str, int]]) -> None:
    """Keep new rows from getting ids that other backups, tombstones or Discord buttons use for other rows."""
    tables = {model._meta.db_table for model, node in lineage.nodes.items() if node.text_fields}
    # Sorted, so that the highest counter of each table is the one that stays.
    highest_counters = dict(sorted(counter for counter in id_counters if counter[0] in tables))
    with connection.cursor() as cursor:
        stored_counters = dict(cursor.execute("SELECT name, seq FROM sqlite_sequence").fetchall())
        for table, counter in highest_counters.items():
            if counter > stored_counters.get(table, 0):
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, counter])


def _move_to_backups(live_path: Path) -> Path | None:
    """Move the database, even a corrupt one, to the backup directory. Return its new path, if it existed."""
    target = backups.build_backup_path("replaced")
    if live_path.exists():
        try:
            copies.merge_wal(live_path)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise DatabaseInUseError from None
        shutil.move(live_path, target)
    if (wal_path := get_wal_path(live_path)).exists():
        shutil.move(wal_path, get_wal_path(target))
    live_path.with_name(f"{live_path.name}-shm").unlink(missing_ok=True)
    return target if target.exists() else None

"""Verified copies of the database, made while opoo runs.

The SQL here also reads backups of earlier versions, so the tables and columns that it names cannot be renamed.
"""

import datetime as dt
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from django.db import DatabaseError, connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone
from django.utils.translation import gettext as _

from memory.lineage.off_record import delete_off_record_messages, get_off_record_messages
from memory.models import Message
from memory.storage import copies, integrity
from memory.storage.columns import find_column, list_columns
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.files import get_wal_path
from memory.utils.paths import get_backup_directory
from opoo.atomic import TEMPORARY_FILE_PREFIX, write_atomically

MAX_DAILY_BACKUPS = 7
MAX_WEEKLY_BACKUPS = 8
MAX_MIGRATION_BACKUPS = 3
NIGHTLY_BACKUP_GLOB = "nightly-[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9].sqlite3"
# Lists the paths given to `create_backup`, one per line.
REGISTRY_FILE_NAME = "elsewhere"

# A session grants access to the web app, and a queued task would run a second time after a restore.
EXCLUDED_TABLES = ("django_session", "django_q_ormq")


def ensure_backup_directory() -> Path:
    directory = get_backup_directory()
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory


def build_backup_path(prefix: str) -> Path:
    return ensure_backup_directory() / f"{prefix}-{timezone.localtime():%Y-%m-%d-%H%M%S-%f}.sqlite3"


def create_backup(target: Path) -> None:
    """Write a backup to `target` and register the path, so that `forget` and `restore` find it later."""
    target = target.absolute()
    if target.exists() and not _is_backup(target):
        raise ApplicationError(
            _("%(path)s exists and is not a backup that may be replaced.") % {"path": target}
        )
    if not target.parent.is_dir():
        raise ApplicationError(_("%(path)s does not exist.") % {"path": target.parent})
    integrity.check_row_counts()
    _write_backup(target)
    with (ensure_backup_directory() / REGISTRY_FILE_NAME).open("ab") as registry:
        registry.write(os.fsencode(target) + b"\n")


def run_nightly_backup() -> str:
    """Write today's backup and return its path. After a data loss, no backup is replaced or deleted."""
    is_intact = integrity.check_row_counts()
    target = ensure_backup_directory() / f"nightly-{timezone.localdate()}.sqlite3"
    if target.exists() and not is_intact:
        target = build_backup_path("after-loss")
    _write_backup(target)
    if is_intact:
        _delete_old_backups()
        delete_off_record_text(list_backups())
    return str(target)


def create_migration_backup(applied_count: int) -> Path:
    """Write one backup per day and schema, so that restarts on a failing migration do not fill the disk.

    It must not depend on the migration, so the caller passes it to `delete_off_record_text` afterwards.
    """
    target = ensure_backup_directory() / f"before-migration-{timezone.localdate()}-{applied_count:04}.sqlite3"
    with _replace_backup(target) as copy_path:
        _copy_database(copy_path)
    return target


def rewrite_backup(path: Path, edit: Callable[[], object]) -> None:
    """Run `edit` on a copy of the backup `path`, and replace it atomically once the copy is verified.

    The backup keeps its schema, and loses any off-the-record text.
    """

    def edit_and_purge() -> None:
        edit()
        _purge_off_record_messages()

    with _replace_backup(path.resolve()) as copy_path:
        if get_wal_path(path).exists():  # SQLite would apply it to the new file
            copies.merge_wal(path)
        verify_database(path)
        shutil.copyfile(path, copy_path)
        copies.edit_copy(copy_path, edit_and_purge)


def delete_off_record_text(paths: Iterable[Path]) -> None:
    """Rewrite those backups among `paths` that have off-the-record messages. The next night retries a failure."""
    for path in paths:
        with suppress(ApplicationError, sqlite3.DatabaseError):
            if _has_off_record_messages(path):
                rewrite_backup(path, lambda: None)


def list_backups() -> list[Path]:
    """Return the files in the backup directory, then the registered backups that still exist."""
    directory = ensure_backup_directory()
    registry_path = directory / REGISTRY_FILE_NAME
    registry_path.touch()
    registered_paths = [Path(os.fsdecode(line)) for line in registry_path.read_bytes().splitlines()]
    paths = dict.fromkeys([*sorted(directory.glob("*.sqlite3")), *registered_paths])
    return [path for path in paths if path.is_file()]


def wait_for_backups() -> list[Path]:
    """Wait for a backup in progress, delete the files of a killed one, and return `list_backups()`."""
    with locks.acquire_lock("backup"):
        _delete_temporary_files()
        return list_backups()


def includes_backup(paths: Iterable[Path]) -> bool:
    return not set(list_backups()).isdisjoint(paths)


def verify_database(path: Path) -> None:
    """Raise ApplicationError unless `path` is an intact opoo database of this version or an earlier one."""
    try:
        with open_read_only(path) as database:
            applied_migrations = database.execute("SELECT app, name FROM django_migrations").fetchall()
            database.execute("SELECT 1 FROM memory_message, memory_diaryline, memory_memory LIMIT 1")
            (result,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        result = str(error)
    if result != "ok":
        raise ApplicationError(
            _("The file is not a valid opoo database: %(reason)s.") % {"reason": result.splitlines()[-1]}
        )
    check_schema_version(applied_migrations, MigrationLoader(None))


def check_schema_version(applied_migrations: Iterable[tuple[str, str]], loader: MigrationLoader) -> None:
    """Raise ApplicationError if `applied_migrations` has one that this version does not know."""
    for app_label, name in applied_migrations:
        if app_label in ("memory", "agent") and (app_label, name) not in loader.disk_migrations:
            raise ApplicationError(
                _("This database was made by a later version of opoo; upgrade, or restore an earlier backup.")
            )


def open_read_only(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True))


def _write_backup(target: Path) -> None:
    with _replace_backup(target) as copy_path:
        _copy_database(copy_path)
        copies.edit_copy(copy_path, _purge_off_record_messages)


@contextmanager
def _replace_backup(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a database, then compact that, verify it and rename it to `target`."""
    with locks.acquire_lock("backup"):
        _delete_temporary_files()
        try:
            with TemporaryDirectory(prefix=TEMPORARY_FILE_PREFIX, dir=ensure_backup_directory()) as directory:
                yield (copy_path := Path(directory, "copy.sqlite3"))
                with write_atomically(target) as temporary_path:
                    copies.write_compacted_copy(copy_path, temporary_path)
                    verify_database(temporary_path)
        except (sqlite3.DatabaseError, DatabaseError, OSError) as error:
            raise ApplicationError(
                _("The backup could not be written: %(error)s.") % {"error": error}
            ) from error


def _delete_temporary_files() -> None:
    """Delete what a killed backup left, which is a full copy. The caller must hold the lock "backup"."""
    for path in ensure_backup_directory().glob(f"{TEMPORARY_FILE_PREFIX}*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _copy_database(target: Path) -> None:
    connection.ensure_connection()
    with closing(sqlite3.connect(target, isolation_level=None)) as copy:
        connection.connection.backup(copy)
        for table in set(EXCLUDED_TABLES) & set(connection.introspection.table_names()):
            copy.execute(f"DELETE FROM {table}")


def _purge_off_record_messages() -> None:
    delete_off_record_messages(get_off_record_messages())


def _has_off_record_messages(path: Path) -> bool:
    with open_read_only(path) as database:
        column = find_column("diary_status", list_columns(database, "memory_message"))
        sql = f"SELECT 1 FROM memory_message WHERE {column} = ? LIMIT 1"
        return bool(database.execute(sql, [Message.DiaryStatus.OFF_RECORD.value]).fetchone())


def _delete_old_backups() -> None:
    """Rotate by count, not by age, so that a machine that was off for a year keeps its backups."""
    directory = ensure_backup_directory()
    paths_by_day = {
        dt.date.fromisoformat(path.stem.removeprefix("nightly-")): path
        for path in sorted(directory.glob(NIGHTLY_BACKUP_GLOB))
    }
    last_day_by_week = {day.isocalendar()[:2]: day for day in paths_by_day}
    retained_days = {
        *list(paths_by_day)[-MAX_DAILY_BACKUPS:],
        *list(last_day_by_week.values())[-MAX_WEEKLY_BACKUPS:],
    }
    old_paths = [path for day, path in paths_by_day.items() if day not in retained_days]
    old_paths += sorted(directory.glob("before-migration-*.sqlite3"))[:-MAX_MIGRATION_BACKUPS]
    for path in old_paths:
        path.unlink(missing_ok=True)


def _is_backup(path: Path) -> bool:
    """Return True for an opoo database that is not in WAL mode, as every live database is."""
    try:
        # Closing a second descriptor of the live file would release SQLite's locks on it.
        if path.samefile(connection.settings_dict["NAME"]):
            return False
        with path.open("rb") as file, open_read_only(path) as database:
            database.execute("SELECT 1 FROM memory_message LIMIT 1")
            return file.read(20)[18:] == b"\1\1"  # the header's format versions, which are 2 in WAL mode
    except (OSError, sqlite3.DatabaseError):
        return False

"""Runs ORM code on a private copy of a database, of the current schema or an earlier one."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.migrations.executor import MigrationExecutor

from memory.storage.backport import backport_changes


@contextmanager
def use_database(path: Path) -> Iterator[None]:
    """Direct this thread's queries to the file `path`. Other threads keep their connections."""
    live_connection = connections[DEFAULT_DB_ALIAS]
    copy_connection = live_connection.copy()
    copy_connection.settings_dict["NAME"] = path
    connections[DEFAULT_DB_ALIAS] = copy_connection
    try:
        yield
    finally:
        copy_connection.close()
        connections[DEFAULT_DB_ALIAS] = live_connection
        ContentType.objects.clear_cache()


def has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def run_migrations() -> None:
    call_command("migrate", interactive=False, verbosity=0)


def edit_copy(path: Path, edit: Callable[[], object]) -> None:
    """Run `edit`, which deletes rows and values, on the file `path` without changing its schema.

    For an earlier schema, this writes further copies into the directory of `path`.
    """
    with use_database(path):
        if not has_pending_migrations():
            edit()
            return
    original_path = shutil.copyfile(path, path.with_name("original.sqlite3"))
    with use_database(original_path):
        run_migrations()
    edited_path = shutil.copyfile(original_path, path.with_name("edited.sqlite3"))
    with use_database(edited_path):
        edit()
    backport_changes(path, original_path, edited_path)


def write_compacted_copy(source: Path, target: Path) -> None:
    """Write the rows of `source`, without its free space, to the empty file `target`, and flush that to disk."""
    with closing(sqlite3.connect(source, isolation_level=None)) as database:
        database.execute("VACUUM INTO ?", [str(target)])
    with target.open("rb") as file:
        os.fsync(file.fileno())


def merge_wal(path: Path) -> None:
    """Leave WAL mode. SQLite fails with SQLITE_BUSY while another connection, such as `mcp`'s, is open."""
    with closing(sqlite3.connect(path, timeout=1)) as database:
        database.execute("PRAGMA journal_mode=DELETE")

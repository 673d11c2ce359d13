"""Reads OpenClaw's SQLite files. They also hold tokens, so only explicitly named tables are queried."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from memory.imports import files
from memory.utils.errors import ApplicationError
from memory.utils.files import copy_database_temporarily, get_wal_path


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open `path` without writing to its directory.

    SQLite creates files next to a database even to read its WAL, so a database with a WAL is copied first.
    """
    files.validate_size(path.stat().st_size, files.MAX_DATABASE_BYTES)
    with ExitStack() as stack:
        if get_wal_path(path).exists():
            uri = stack.enter_context(copy_database_temporarily(path)).as_uri()
        else:
            uri = f"{path.resolve().as_uri()}?immutable=1"
        try:
            database = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
            database.row_factory = sqlite3.Row
            yield database
        except sqlite3.DatabaseError as error:
            raise ApplicationError(_("SQLite cannot read it: %(error)s.") % {"error": error}) from error


def read_rows(database: sqlite3.Connection, table: str, columns: str = "*") -> Iterator[dict[str, Any]]:
    """Yield the rows of `table`, or nothing if this version of OpenClaw does not have it."""
    if has_table(database, table):
        yield from map(dict, database.execute(f"SELECT {columns} FROM {table}"))


def has_table(database: sqlite3.Connection, table: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone())

"""Finds the current schema's columns in a database of an earlier schema. Tables are never renamed."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection
from functools import cache

from django.db.migrations import RenameField
from django.db.migrations.loader import MigrationLoader


def list_columns(database: sqlite3.Connection, table: str, schema: str = "main") -> list[str]:
    """Return the column names of `table`, or an empty list if it does not exist."""
    return [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?, ?)", [table, schema])]


def find_column(column: str, stored_columns: Collection[str]) -> str | None:
    """Return the name that `column` has among `stored_columns`, or None if it was added later."""
    names = [column]
    for name in names:
        if name in stored_columns:
            return name
        names += [former_name for former_name in _get_former_names()[name] if former_name not in names]
    return None


@cache
def _get_former_names() -> dict[str, list[str]]:
    former_names = defaultdict(list)
    for migration in MigrationLoader(None).disk_migrations.values():
        for operation in migration.operations:
            if isinstance(operation, RenameField):
                former_names[operation.new_name].append(operation.old_name)
    return former_names

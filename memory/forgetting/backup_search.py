"""Finds the backups that hold rows or text that were deleted from the database."""

import json
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from django.db import connection
from django.db.models import JSONField

from memory.forgetting.plan import DeletionPlan
from memory.lineage import Node, lineage
from memory.storage import backups
from memory.storage.columns import find_column, list_columns
from memory.utils.files import get_wal_path

MMAP_SIZE = 2**31


def find_backups_containing(plan: DeletionPlan, paths: list[Path]) -> list[Path]:
    """Return those `paths` that have a row or a text of the executed `plan`, or that cannot be searched."""
    live_path = Path(connection.settings_dict["NAME"])
    # SQLite releases the GIL while it compares rows.
    with ThreadPoolExecutor() as executor:
        results = executor.map(lambda path: _may_contain(path, plan, live_path), paths)
        return [path for path, may_contain in zip(paths, results, strict=True) if may_contain]


def _may_contain(path: Path, plan: DeletionPlan, live_path: Path) -> bool:
    if get_wal_path(path).exists():  # `open_read_only` ignores it
        return True
    try:
        with backups.open_read_only(path) as database:
            if _has_planned_row(database, plan):
                return True
            if not plan.texts:
                return False
            database.execute("ATTACH ? AS live", [f"{live_path.resolve().as_uri()}?mode=ro"])
            database.execute(f"PRAGMA mmap_size={MMAP_SIZE}")
            values = (value for node in lineage.nodes.values() for value in _iter_lost_values(database, node))
            return any(map(plan.contains_target_text, values))
    except (sqlite3.DatabaseError, ValueError):
        return True


def _has_planned_row(database: sqlite3.Connection, plan: DeletionPlan) -> bool:
    for model, ids in list(plan.ids.items()):
        table = model._meta.db_table
        if ids and list_columns(database, table):
            sql = f"SELECT 1 FROM {table} WHERE id IN (SELECT value FROM json_each(?)) LIMIT 1"
            if database.execute(sql, [json.dumps(list(ids))]).fetchone():
                return True
    return False


def _iter_lost_values(database: sqlite3.Connection, node: Node) -> Iterator[object]:
    """Yield the text values of the backup's rows that the live database lacks or has changed.

    The plan has already scanned the other rows, and normalizing them again takes ten times as long.
    """
    options = node.model._meta
    table, key = options.db_table, options.pk.column
    stored_columns = list_columns(database, table)
    names = {*node.text_fields, *node.replaceable_fields}
    fields_by_column = {
        column: field
        for field in options.fields
        if field.name in names and (column := find_column(str(field.column), stored_columns))
    }
    if not fields_by_column:
        return
    selection = ", ".join(f'old."{column}"' for column in fields_by_column)
    condition = " OR ".join(
        f'old."{column}" IS NOT new."{field.column}"' for column, field in fields_by_column.items()
    )
    for row in database.execute(
        f"SELECT {selection} FROM main.{table} AS old LEFT JOIN live.{table} AS new USING ({key}) WHERE {condition}"
    ):
        for field, value in zip(fields_by_column.values(), row, strict=True):
            yield json.loads(value) if value and isinstance(field, JSONField) else value

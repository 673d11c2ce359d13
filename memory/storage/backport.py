"""Repeats the deletions made in a migrated copy in the database that it was copied from.

That database keeps its schema, so the version that wrote it can still restore it.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from memory.lineage import lineage
from memory.models import DeletionCounter, Keywords, Tombstone
from memory.storage.columns import find_column, list_columns

# The only tables whose new rows are copied.
APPENDED_TABLES = (Tombstone._meta.db_table, DeletionCounter._meta.db_table)


def backport_changes(target: Path, original: Path, edited: Path) -> None:
    """Apply to `target` the rows deleted and the values changed between `original` and `edited`."""
    with closing(sqlite3.connect(target)) as database:
        database.execute("ATTACH ? AS original", [str(original)])
        database.execute("ATTACH ? AS edited", [str(edited)])
        tables = database.execute(
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' "
            "AND name NOT LIKE 'sqlite%' AND name IN (SELECT name FROM edited.sqlite_schema)"
        ).fetchall()
        for (table,) in tables:
            (key,) = database.execute("SELECT name FROM pragma_table_info(?) WHERE pk", [table]).fetchone()
            _delete_missing_rows(database, table, key)
            _update_changed_values(database, table, key)
        _delete_missing_rows(database, Keywords._meta.db_table, "rowid")
        for table in APPENDED_TABLES:
            columns = ", ".join(list_columns(database, table))
            database.execute(f"REPLACE INTO main.{table} ({columns}) SELECT {columns} FROM edited.{table}")
        _repair_foreign_keys(database)
        database.commit()


def _delete_missing_rows(database: sqlite3.Connection, table: str, key: str) -> None:
    # A row with text that a migration deletes must go too, because no plan can find it in `edited`.
    has_text = any(
        node.text_fields and model._meta.db_table == table for model, node in lineage.nodes.items()
    )
    schema = "main" if has_text else "original"
    database.execute(
        f"DELETE FROM main.{table} WHERE {key} IN "
        f"(SELECT {key} FROM {schema}.{table} EXCEPT SELECT {key} FROM edited.{table})"
    )


def _update_changed_values(database: sqlite3.Connection, table: str, key: str) -> None:
    stored_columns = list_columns(database, table)
    for column in list_columns(database, table, "edited"):
        # A foreign key could refer to a row that a migration added. `_repair_foreign_keys` updates those.
        if column != key and not column.endswith("_id") and (name := find_column(column, stored_columns)):
            database.execute(
                f'UPDATE main.{table} AS target SET "{name}" = new."{column}" '
                f"FROM edited.{table} AS new JOIN original.{table} AS old USING ({key}) "
                f'WHERE target.{key} = new.{key} AND new."{column}" IS NOT old."{column}"'
            )


def _repair_foreign_keys(database: sqlite3.Connection) -> None:
    """Clear each reference to a deleted row, or delete the referring row if the reference is required."""
    while violations := database.execute("PRAGMA main.foreign_key_check").fetchall():
        for table, row_id, _parent, constraint_id in violations:
            column, is_required = database.execute(
                'SELECT name, "notnull" FROM pragma_table_info(?1) '
                'WHERE name = (SELECT "from" FROM pragma_foreign_key_list(?1) WHERE id = ?2)',
                [table, constraint_id],
            ).fetchone()
            action = (
                f"DELETE FROM main.{table}" if is_required else f'UPDATE main.{table} SET "{column}" = NULL'
            )
            database.execute(f"{action} WHERE rowid = ?", [row_id])

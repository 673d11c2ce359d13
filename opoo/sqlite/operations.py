"""Migration operations for SQLite."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import migrations
from django.db.migrations.state import ProjectState


class RenameFieldInPlace(migrations.RenameField):
    """Rename a field with ALTER TABLE, also if it is a foreign key.

    For a foreign key, `RenameField` copies the whole table. That takes minutes for a large archive, and resets
    the AUTOINCREMENT counter, so that ids in old Discord buttons could be given to new rows.
    """

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        old_options = from_state.apps.get_model(app_label, self.model_name)._meta
        new_options = to_state.apps.get_model(app_label, self.model_name)._meta
        columns = {field.name: field.column for field in (*old_options.fields, *new_options.fields)}
        old_column, new_column = columns[self.old_name], columns[self.new_name]
        if old_column != new_column:
            table = new_options.db_table
            schema_editor.execute(f'ALTER TABLE "{table}" RENAME COLUMN "{old_column}" TO "{new_column}"')

    def database_backwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        reverse = RenameFieldInPlace(self.model_name, self.new_name, self.old_name)
        reverse.database_forwards(app_label, schema_editor, from_state, to_state)


class AddFieldPreservingCounter(migrations.AddField):
    """Add a field and restore the AUTOINCREMENT counter, which is reset when `AddField` copies the table."""

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        table = to_state.apps.get_model(app_label, self.model_name)._meta.db_table
        with _preserve_counter(schema_editor, table):
            super().database_forwards(app_label, schema_editor, from_state, to_state)


class RemoveFieldPreservingCounter(migrations.RemoveField):
    """Remove a field and restore the AUTOINCREMENT counter, which is reset when `RemoveField` copies the table."""

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        table = to_state.apps.get_model(app_label, self.model_name)._meta.db_table
        with _preserve_counter(schema_editor, table):
            super().database_forwards(app_label, schema_editor, from_state, to_state)


@contextmanager
def _preserve_counter(schema_editor: Any, table: str) -> Iterator[None]:
    with schema_editor.connection.cursor() as cursor:
        counters = cursor.execute("SELECT name, seq FROM sqlite_sequence WHERE name = %s", [table]).fetchall()
        yield
        cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
        cursor.executemany("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", counters)

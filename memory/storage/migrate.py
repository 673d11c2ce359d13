"""The migration that every command runs at start-up."""

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from memory.models import Settings
from memory.storage import backups, copies, integrity
from memory.utils import locks
from memory.utils.files import delete_stale_directories


def prepare_database() -> None:
    """Create or migrate the database. Idempotent, and safe to call from several processes at once."""
    delete_stale_directories()
    with locks.acquire_lock("migration"):
        executor = MigrationExecutor(connection)
        applied_migrations = executor.loader.applied_migrations
        backups.check_schema_version(applied_migrations, executor.loader)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            _apply_migrations(list(applied_migrations))
        Settings.load()


def _apply_migrations(applied_migrations: list[tuple[str, str]]) -> None:
    has_data = any(app_label == "memory" for app_label, _name in applied_migrations)
    if has_data:
        backup_path = backups.create_migration_backup(len(applied_migrations))
        integrity.count_lost_rows()
    copies.run_migrations()
    if has_data:
        integrity.save_row_counts()
        backups.delete_off_record_text([backup_path])
    # Also detects a new, empty database in a data directory that had one before.
    integrity.check_row_counts()

"""Backups with the schema of release 0.1.0 are scrubbed without being migrated."""

import sqlite3
from contextlib import closing

import pytest

from memory.forgetting import forget_targets
from memory.models import Memory, Message
from memory.restore.database import restore_database
from memory.restore.scrub import scrub_backups
from memory.storage import backups
from tests.releases.conftest import EXPECTED

SCHEMA_SQL = "SELECT name, sql FROM sqlite_schema ORDER BY name"


def query_rows(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


@pytest.fixture
def backup_path(upgraded_data_directory):
    return upgraded_data_directory / "backups/before-forget.sqlite3"


def test_scrub_applies_released_tombstones_and_keeps_schema(backup_path):
    text = EXPECTED["forgotten"]["text"].encode()
    schema = query_rows(backup_path, SCHEMA_SQL)
    message_keys = set(Message.objects.values_list("key", flat=True))
    assert text in backup_path.read_bytes()

    assert not scrub_backups().failures

    assert text not in backup_path.read_bytes()
    assert query_rows(backup_path, SCHEMA_SQL) == schema
    assert query_rows(backup_path, "PRAGMA foreign_key_check") == []
    assert scrub_backups().rewritten_paths == []
    restore_database(backup_path, with_forgotten=True)
    assert set(Message.objects.values_list("key", flat=True)) == message_keys


def test_scrub_clears_renamed_column_of_released_backups(backup_path):
    [(reply_id,)] = query_rows(backup_path, "SELECT min(id) FROM agent_reply")
    with closing(sqlite3.connect(backup_path)) as database, database:
        database.execute("UPDATE agent_reply SET recalled = 'zebraclinic' WHERE id = ?", [reply_id])

    assert forget_targets("zebraclinic") == [backup_path]
    scrub_backups()

    assert b"zebraclinic" not in backup_path.read_bytes()
    assert query_rows(backup_path, f"SELECT recalled FROM agent_reply WHERE id = {reply_id}") == [("",)]


def test_scrub_removes_withheld_answer_whose_reply_is_gone(backup_path):
    with closing(sqlite3.connect(backup_path)) as database, database:
        database.execute(
            "UPDATE agent_post SET key = 'withheld:999999', text = 'zebraclinic', reply_id = NULL "
            "WHERE id = (SELECT min(id) FROM agent_post WHERE sent_at IS NOT NULL)"
        )
    assert forget_targets("zebraclinic") == [backup_path]

    scrub_backups()

    assert b"zebraclinic" not in backup_path.read_bytes()


def test_memory_forgotten_by_id_is_scrubbed_from_released_and_migration_backups(backup_path):
    memory = Memory.objects.filter(evidence__message__isnull=False).earliest("pk")
    paths = [path for path in backups.list_backups() if memory.text.encode() in path.read_bytes()]
    assert any(path.name.startswith("before-migration") for path in paths)

    assert forget_targets(memory) == paths
    assert not scrub_backups().failures

    for path in paths:
        assert memory.text.encode() not in path.read_bytes()
        assert query_rows(path, "PRAGMA foreign_key_check") == []
        orphans_sql = "SELECT rowid FROM memory_keywords EXCEPT SELECT id FROM memory_chunk"
        assert query_rows(path, orphans_sql) == []

import datetime as dt
import shutil
import sqlite3
from contextlib import closing

import pytest
from django.contrib.sessions.backends.db import SessionStore
from django.core.management import call_command
from django.db import connection

from memory.exports import export_to_directory, run_nightly_export
from memory.forgetting import forget_targets
from memory.imports.pipeline import run_import
from memory.models import Audience, DiaryEntry, DiaryLine, Memory, Message, Problem, Settings, Tombstone
from memory.restore.database import restore_database
from memory.services.memories import create_memory
from memory.services.messages import delete_messages_by_key
from memory.storage import backups, integrity
from memory.storage.migrate import prepare_database
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.files import get_wal_path
from opoo.atomic import TEMPORARY_FILE_PREFIX
from opoo.config import load_config, save_config
from tests.memory.imports.samples import get_message_texts


def query_column(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return [value for value, *_rest in database.execute(sql)]


def read_message_texts(path):
    return query_column(path, "SELECT text FROM memory_message")


def list_backup_names():
    return sorted(
        path.stem.removeprefix("nightly-") for path in backups.ensure_backup_directory().glob("*.sqlite3")
    )


def create_diary_day(day):
    return DiaryEntry.objects.create(day=day).lines.create(
        text=f"On {day}.", audience=Audience.get_owner_only()
    )


@pytest.fixture
def backup_path(scenario, tmp_path):
    scenario.create_message(scenario.dm, "before")
    backups.create_backup(path := tmp_path / "saved.sqlite3")
    scenario.create_message(scenario.dm, "after")
    return path


@pytest.fixture
def database_path(data_directory):
    return data_directory / "opoo.sqlite3"


def test_backup_omits_uncommitted_rows_and_secrets_during_concurrent_write(
    scenario, tmp_path, database_path, run_command
):
    scenario.create_message(scenario.dm, "committed")
    save_config(discord_token="the-bots-token")
    (session := SessionStore()).create()
    with closing(sqlite3.connect(database_path, isolation_level=None)) as writer:
        writer.executescript("BEGIN IMMEDIATE; UPDATE memory_message SET text = 'half done'")
        assert run_command("backup", path := tmp_path / "copy.sqlite3").returncode == 0
    assert (read_message_texts(path), path.stat().st_mode & 0o777) == (["committed"], 0o600)
    for key in ("the-bots-token", load_config().secret_key, session.session_key):
        assert key.encode() not in path.read_bytes()


def test_create_backup_overwrites_only_an_earlier_backup(backup_path, database_path, data_directory):
    backups.create_backup(backup_path)
    assert read_message_texts(backup_path) == ["before", "after"]
    for path in (database_path, data_directory / "config.json", data_directory):
        with pytest.raises(ApplicationError, match="not a backup"):
            backups.create_backup(path)


def test_backup_deletes_temporary_file_of_killed_backup():
    (stale_path := backups.ensure_backup_directory() / f"{TEMPORARY_FILE_PREFIX}killed").write_text(
        "everything"
    )
    backups.run_nightly_backup()
    assert not stale_path.exists()


def test_nightly_backup_retains_seven_daily_and_eight_weekly_files(set_time):
    for day in range(100):
        (
            backups.ensure_backup_directory()
            / f"nightly-{dt.date(2027, 1, 1) + dt.timedelta(days=day)}.sqlite3"
        ).touch()
    (backups.ensure_backup_directory() / "manual.sqlite3").touch()
    set_time("2027-04-11 04:00")
    backups.run_nightly_backup()
    sundays = ["02-21", "02-28", "03-07", "03-14", "03-21", "03-28", "04-04"]
    assert list_backup_names() == [
        *(f"2027-{day}" for day in sundays + [f"04-{day:02}" for day in range(5, 12)]),
        "manual",
    ]


def test_nightly_backup_reports_loss_and_suspends_rotation_until_accepted(set_time, database_path):
    for day in range(1, 21):
        (backups.ensure_backup_directory() / f"nightly-2026-12-{day:02}.sqlite3").touch()
    create_diary_day("2026-12-01")
    integrity.check_row_counts()
    create_diary_day("2026-12-02")
    query_column(database_path, "DELETE FROM memory_diaryline")
    for day in "345":
        create_diary_day(f"2026-12-0{day}")
        backups.run_nightly_backup()
    assert "diary lines: 2" in Problem.objects.get(key="urgent:loss").message
    assert len(list_backup_names()) == 23
    call_command("backup", accept_loss=True)
    backups.run_nightly_backup()
    assert not Problem.objects.exists()
    assert "2026-12-01" not in list_backup_names()


def test_check_row_counts_passes_after_deletions_by_opoo(scenario):
    first, *_others = (
        scenario.create_message(scenario.dm, text)
        for text in ("deleted on Discord", "to be forgotten", "kept")
    )
    create_diary_day("2026-12-01")
    integrity.check_row_counts()
    delete_messages_by_key([first.key])
    forget_targets("forgotten")
    DiaryEntry.objects.all().delete()
    assert (get_message_texts(), DiaryLine.objects.count(), integrity.check_row_counts()) == (
        ["kept"],
        0,
        True,
    )


def test_check_row_counts_fails_after_file_swap_until_restored(backup_path, database_path, tmp_path):
    backups.create_backup(latest_path := tmp_path / "latest.sqlite3")
    connection.close()
    shutil.copy(backup_path, database_path)
    assert not integrity.check_row_counts()
    restore_database(latest_path)
    assert (get_message_texts(), integrity.check_row_counts()) == (["before", "after"], True)


def test_prepare_database_reports_loss_when_file_is_missing(backup_path, database_path):
    connection.close()
    database_path.unlink()
    prepare_database()
    assert Problem.objects.filter(key="urgent:loss").exists()


def test_restore_moves_replaced_database_to_backups(backup_path):
    replaced_path = restore_database(backup_path).replaced_path
    assert (get_message_texts(), read_message_texts(replaced_path), integrity.check_row_counts()) == (
        ["before"],
        ["before", "after"],
        True,
    )
    restore_database(replaced_path)
    assert get_message_texts() == ["before", "after"]


def test_restore_includes_wal_of_manual_copy(scenario, database_path, tmp_path):
    scenario.create_message(scenario.dm, "in the journal")
    for path in (database_path, get_wal_path(database_path)):
        shutil.copy(path, tmp_path / path.name)
    scenario.create_message(scenario.dm, "after")
    restore_database(tmp_path / database_path.name)
    assert (get_message_texts(), database_path.stat().st_mode & 0o777) == (["in the journal"], 0o600)


def test_restore_replays_tombstones_unless_with_forgotten(scenario, tmp_path):
    _secret, deleted, _retained = (
        scenario.create_message(scenario.dm, text) for text in ("The Safe is blue", "oops", "kept")
    )
    memory = create_memory("Likes tea")
    create_diary_day("2026-12-01")
    backups.create_backup(backup_path := tmp_path / "saved.sqlite3")
    forget_targets("safe", "on 2026", memory)
    delete_messages_by_key([deleted.key])
    tombstones = set(Tombstone.objects.values_list())
    assert restore_database(backup_path).has_replayed_tombstones
    assert (get_message_texts(), DiaryLine.objects.count(), Memory.objects.count()) == (["kept"], 0, 0)
    assert (set(Tombstone.objects.values_list()), integrity.check_row_counts()) == (tombstones, True)
    call_command("restore", backup_path, with_forgotten=True)
    assert (len(get_message_texts()), DiaryLine.objects.count(), Memory.objects.count()) == (3, 1, 1)


def test_restore_reads_tombstones_from_later_backup_when_database_is_corrupt(backup_path, database_path):
    forget_targets("before")
    backups.run_nightly_backup()
    connection.close()
    database_path.write_bytes(b"ruined" * 999)
    restore_database(backup_path)
    assert get_message_texts() == []


def test_restore_disables_nightly_export_to_protect_newer_files(scenario, tmp_path):
    Settings.objects.update(export_directory=tmp_path / "out")
    backups.create_backup(backup_path := tmp_path / "saved.sqlite3")
    scenario.create_message(scenario.dm, "after")
    run_nightly_export()
    assert restore_database(backup_path).disabled_export_directory == str(tmp_path / "out")
    run_nightly_export()
    run_import(tmp_path / "out")
    assert get_message_texts() == ["after"]


def test_restore_command_succeeds_when_database_is_corrupt(backup_path, database_path, run_command):
    connection.close()
    database_path.write_bytes(b"ruined" * 999)
    result = run_command("restore", backup_path)
    assert (result.returncode, get_message_texts()) == (0, ["before"])
    assert next(backups.ensure_backup_directory().glob("replaced-*")).read_bytes().startswith(b"ruined")


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: b"text" * 999, lambda data: data[: len(data) // 2]]
)
def test_restore_changes_nothing_when_backup_is_corrupt(backup_path, corrupt):
    backup_path.write_bytes(corrupt(backup_path.read_bytes()))
    with pytest.raises(ApplicationError, match="not a valid"):
        restore_database(backup_path)
    assert (get_message_texts(), list_backup_names()) == (["before", "after"], [])


def test_restore_and_prepare_reject_database_of_later_version(backup_path, database_path):
    for path in (backup_path, database_path):
        query_column(
            path,
            "INSERT INTO django_migrations (app, name, applied) VALUES ('memory', '9999_x', '2030-01-01')",
        )
    for operation in (lambda: restore_database(backup_path), prepare_database):
        with pytest.raises(ApplicationError, match="later version"):
            operation()


def test_restore_raises_while_database_is_in_use(backup_path, run_command):
    with locks.acquire_lock_nowait("serve"), pytest.raises(ApplicationError, match="running"):
        restore_database(backup_path)
    assert Message.objects.count() == 2
    assert "running" in run_command("restore", backup_path).stderr
    assert get_message_texts() == ["before", "after"]


def test_prepare_database_writes_one_backup_before_migrating(scenario):
    scenario.create_message(scenario.dm, "precious")
    call_command("migrate", "sessions", "zero", verbosity=0)
    prepare_database()
    prepare_database()
    (backup,) = backups.ensure_backup_directory().glob("before-migration-*")
    assert read_message_texts(backup) == ["precious"]
    assert not query_column(backup, "SELECT name FROM django_migrations WHERE app = 'sessions'")
    assert integrity.check_row_counts()


def test_forget_reports_nightly_and_registered_backups(backup_path):
    nightly_path = backups.run_nightly_backup()
    assert list(map(str, forget_targets("ＡＦＴＥＲ"))) == [nightly_path]
    assert list(map(str, forget_targets("before"))) == [nightly_path, str(backup_path)]
    assert forget_targets("never said") == []


def test_forgotten_manual_diary_day_returns_from_neither_export_nor_backup(tmp_path):
    line = create_diary_day(dt.date(2026, 12, 1))
    export_to_directory(tmp_path / "out")
    backups.create_backup(backup_path := tmp_path / "saved.sqlite3")
    forget_targets(line.entry)
    assert not run_import(tmp_path / "out").imported_counts.total()
    restore_database(backup_path)
    assert not DiaryLine.objects.exists()


def test_get_loss_problem_reports_loss_without_writing(data_directory, database_path):
    create_diary_day("2026-12-01")
    integrity.check_row_counts()
    assert integrity.get_loss_problem() is None
    saved_counts = (data_directory / "tally.json").read_bytes()

    query_column(database_path, "DELETE FROM memory_diaryline")

    assert "diary lines: 1" in integrity.get_loss_problem().message
    assert (data_directory / "tally.json").read_bytes() == saved_counts
    assert not Problem.objects.exists()

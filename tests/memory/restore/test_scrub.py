"""Forgotten text is reported in, removed from and not restored from backups."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from django.core.management import call_command
from django.db import connection

from agent.models import JobRun, OutboxMessage, Reply, Routine, RoutineState
from agent.services import outbox
from agent.services.routines import create_routine
from memory.forgetting import build_deletion_plan, execute_plan, forget_targets
from memory.models import Audience, DiaryEntry, DiaryLine, DreamingCandidate, Message, Settings
from memory.restore.database import restore_database
from memory.restore.scrub import scrub_backups
from memory.services.candidates import propose_candidate
from memory.services.diary import create_diary_line
from memory.services.evidence import build_evidence
from memory.services.messages import delete_messages_by_key, edit_message
from memory.storage import backups, integrity
from memory.utils.errors import ApplicationError
from memory.utils.files import get_wal_path
from opoo.atomic import TEMPORARY_FILE_PREFIX
from tests.memory.imports.samples import get_message_texts

SECRET = "zebraclinic"
PARAPHRASE = "stripedhorsedoctor"


def write_backup(name="saved"):
    backups.create_backup(path := backups.ensure_backup_directory() / f"{name}.sqlite3")
    return path


def read_database_files(data_directory):
    return b"".join(path.read_bytes() for path in data_directory.glob("opoo.sqlite3*"))


def create_routine_state(text):
    routine = create_routine("Mail", "Summarise my mail", cron="0 7 * * *")
    return RoutineState.objects.create(routine=routine, text=text, audience=Audience.get_owner_only())


ROW_FACTORIES = {
    "routine": lambda scenario, text: create_routine("Visit", text, cron="0 7 * * *"),
    "state": lambda scenario, text: create_routine_state(text),
    "reply": lambda scenario, text: Reply.objects.create(conversation=scenario.dm, text=text),
    "recall": lambda scenario, text: Reply.objects.create(conversation=scenario.dm, recall_context=text),
    "tool_call": lambda scenario, text: Reply.objects.create(
        conversation=scenario.dm, tool_calls=[{"name": "mail", "result": text}]
    ),
    "post": lambda scenario, text: outbox.enqueue_owner_message("notice", text),
    "run": lambda scenario, text: JobRun.objects.create(job="x", due_at="2027-01-01T00:00Z", error=text),
    "candidate": lambda scenario, text: DreamingCandidate.objects.create(
        text=text, audience=Audience.get_owner_only()
    ),
}


@pytest.fixture
def question(scenario):
    """Return a message from which a row of every kind derives, none of which repeats its words."""
    scenario.create_message(scenario.study, "Buy milk", sent_at="2020-01-01 10:00")
    message = scenario.create_message(scenario.dm, f"Remind me of {SECRET} every day")
    reply = Reply.objects.create(conversation=scenario.dm, question=message, text=f"{PARAPHRASE} reply")
    reply.messages.add(scenario.create_message(scenario.dm, reply.text, author=scenario.assistant))
    OutboxMessage.objects.create(key="post", text=f"{PARAPHRASE} post", reply=reply)
    state = create_routine_state(f"{PARAPHRASE} state")
    Routine.objects.filter(state=state).update(source=message, prompt=f"{PARAPHRASE} prompt")
    propose_candidate(f"{PARAPHRASE} candidate", evidence=[build_evidence(message, SECRET)])
    create_diary_line(message.day, f"{PARAPHRASE} line", [message])
    return message


@pytest.mark.parametrize("kind", ROW_FACTORIES)
def test_text_in_any_table_is_reported_scrubbed_and_not_restored(scenario, data_directory, tmp_path, kind):
    write_backup("earlier")
    ROW_FACTORIES[kind](scenario, f"検査は\n{SECRET} で")
    path = write_backup()
    unscrubbed_path = shutil.copy(path, tmp_path / "unregistered.sqlite3")

    assert forget_targets("検査は Ｚｅｂｒａ Clinic") == [path]
    assert not scrub_backups().failures

    assert SECRET.encode() not in path.read_bytes()
    assert forget_targets("検査は zebraclinic") == []
    restore_database(unscrubbed_path)
    assert SECRET.encode() not in read_database_files(data_directory)


@pytest.mark.parametrize("kind", ROW_FACTORIES)
def test_text_that_only_a_backup_holds_is_reported_and_scrubbed(scenario, kind):
    row = ROW_FACTORIES[kind](scenario, f"検査は {SECRET} で")
    path = write_backup()
    row.delete()

    assert forget_targets("another text") == []
    assert forget_targets("検査は") == [path]
    scrub_backups()

    assert SECRET.encode() not in path.read_bytes()


def test_earlier_version_of_edited_message_is_reported_and_scrubbed(scenario):
    message = scenario.create_message(scenario.dm, f"See {SECRET}")
    path = write_backup()
    edit_message(message.key, "See a doctor")

    assert forget_targets(SECRET) == [path]
    scrub_backups()

    assert SECRET.encode() not in path.read_bytes()
    assert get_message_texts() == ["See a doctor"]


@pytest.mark.parametrize("is_scrubbed", [False, True])
@pytest.mark.parametrize("target_kind", ["message", "day", "conversation"])
def test_derived_rows_are_not_restored(question, data_directory, target_kind, is_scrubbed):
    path = write_backup()
    targets = {
        "message": question,
        "day": DiaryEntry(day=question.day),
        "conversation": question.conversation,
    }

    assert forget_targets(targets[target_kind]) == [path]
    if is_scrubbed:
        assert scrub_backups().rewritten_paths == [path]
    assert (PARAPHRASE.encode() in path.read_bytes()) != is_scrubbed
    restore_database(path, with_forgotten=is_scrubbed)

    for text in (SECRET, PARAPHRASE):
        assert text.encode() not in read_database_files(data_directory)
    assert (get_message_texts(), integrity.check_row_counts()) == (["Buy milk"], True)


def test_forgetting_conversation_reports_only_backups_that_hold_one_of_its_messages(scenario):
    scenario.create_message(scenario.study, "ok")
    write_backup("earlier")
    scenario.create_message(scenario.dm, "ok")
    path = write_backup()
    scenario.create_message(scenario.dm, "newest")
    assert forget_targets(scenario.dm) == [path]
    assert forget_targets(scenario.create_message(scenario.dm, "ok")) == []


def test_rows_selected_in_preview_are_not_restored_even_if_edited_since(scenario, data_directory):
    message = scenario.create_message(scenario.dm, f"See {SECRET}")
    routine = create_routine("Visit", PARAPHRASE, cron="0 7 * * *")
    retained_routine = create_routine("News", "Summarise the news", cron="0 8 * * *")
    path = write_backup()
    Routine.objects.filter(pk=routine.pk).update(name="Renamed", prompt="Reworded")

    execute_plan(build_deletion_plan(message, include=[f"r{routine.pk}"]))
    restore_database(path)

    assert Routine.objects.get() == retained_routine
    assert PARAPHRASE.encode() not in read_database_files(data_directory)


def test_row_tombstone_spares_row_created_before_a_restore(scenario):
    empty_path = write_backup("empty")
    create_routine("News", "Summarise the news", cron="0 8 * * *")
    replaced_path = restore_database(empty_path).replaced_path
    create_routine("Visit", SECRET, cron="0 7 * * *")

    assert forget_targets(SECRET) == []
    scrub_backups()

    assert b"Summarise the news" in replaced_path.read_bytes()


def test_row_tombstone_spares_backup_of_another_installation():
    create_routine("News", "Summarise the news", cron="0 8 * * *")
    path = write_backup()
    Settings.objects.update(installed_at="2020-01-01T00:00Z")
    Routine.objects.update(prompt=SECRET)
    forget_targets(SECRET)

    restore_database(path)

    assert Routine.objects.get().prompt == "Summarise the news"


def test_scrub_keeps_text_that_was_said_again_and_skips_clean_backups(scenario):
    scenario.create_message(scenario.dm, SECRET)
    old_path = write_backup("old")
    forget_targets(SECRET)
    scenario.create_message(scenario.dm, f"{SECRET} again")
    content = (new_path := write_backup("new")).read_bytes()

    assert scrub_backups().rewritten_paths == [old_path]
    assert scrub_backups().rewritten_paths == []
    assert (new_path.read_bytes(), old_path.stat().st_mode & 0o777) == (content, 0o600)


@pytest.mark.parametrize(
    "function", ["memory.restore.scrub.replay_tombstones", "os.fsync", "pathlib.Path.replace"]
)
def test_interrupted_scrub_leaves_backup_unchanged(question, monkeypatch, function):
    content = (path := write_backup()).read_bytes()
    forget_targets(question)

    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(function, interrupt)
        scrub_backups()

    assert path.read_bytes() == content
    assert not list(path.parent.glob(f"{TEMPORARY_FILE_PREFIX}*"))
    assert connection.settings_dict["NAME"].name == "opoo.sqlite3"
    assert scrub_backups().rewritten_paths == [path]


def test_interrupted_restore_leaves_database_unchanged(question, monkeypatch):
    path = write_backup()
    forget_targets(question)
    monkeypatch.setattr("memory.restore.database.replay_tombstones", lambda tombstones: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        restore_database(path)

    assert get_message_texts() == ["Buy milk"]


def test_scrub_command_reports_corrupt_backup_and_rewrites_the_others(question):
    (corrupt_path := backups.ensure_backup_directory() / "corrupt.sqlite3").write_bytes(b"ruined" * 999)
    path = write_backup()
    assert forget_targets(question) == [corrupt_path, path]

    with pytest.raises(ApplicationError, match=r"could not be rewritten.*\n.*corrupt\.sqlite3"):
        call_command("backup", scrub=True)

    assert corrupt_path.read_bytes() == b"ruined" * 999
    assert SECRET.encode() not in path.read_bytes()


def test_scrub_includes_wal_of_manual_copy(question, data_directory):
    path = backups.ensure_backup_directory() / "by-hand.sqlite3"
    shutil.copy(data_directory / "opoo.sqlite3", path)
    shutil.copy(data_directory / "opoo.sqlite3-wal", get_wal_path(path))
    assert forget_targets(question) == [path]

    scrub_backups()

    assert SECRET.encode() not in b"".join(file.read_bytes() for file in path.parent.iterdir())
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT text FROM memory_message").fetchall() == [("Buy milk",)]


def test_forget_deletes_files_of_killed_backup(question):
    (directory := backups.ensure_backup_directory() / f"{TEMPORARY_FILE_PREFIX}killed").mkdir()
    (directory / "copy.sqlite3").write_text(SECRET)
    assert forget_targets(question) == []
    assert not directory.exists()


def test_forget_command_names_scrub_option_that_cleans_backups(question, run_command):
    path = write_backup()
    assert "backup --scrub" in run_command("forget", "--id", question.ref, "--yes").stdout
    assert "Backups rewritten: 1." in run_command("backup", "--scrub").stdout
    assert SECRET.encode() not in path.read_bytes()
    assert Message.objects.count() == 1


def test_restore_does_not_repeat_deletion_that_was_reverted_before_the_backup(scenario):
    scenario.create_message(scenario.dm, SECRET)
    old_path = write_backup("old")
    forget_targets(SECRET)
    restore_database(old_path, with_forgotten=True)
    scenario.create_message(scenario.dm, f"{SECRET} again")
    new_path = write_backup("new")

    assert not restore_database(new_path).has_replayed_tombstones
    assert sorted(get_message_texts()) == [SECRET, f"{SECRET} again"]

    forget_targets(SECRET)
    restore_database(new_path)
    assert get_message_texts() == []


def test_restore_marks_other_messages_of_deleted_line_pending(scenario):
    deleted, retained = (scenario.create_message(scenario.dm, text) for text in ("oops", "Bought milk"))
    Message.objects.update(diary_status=Message.DiaryStatus.WRITTEN)
    create_diary_line(deleted.day, "A typo, and milk", [deleted, retained], origin=DiaryLine.Origin.WRITTEN)
    path = write_backup()
    delete_messages_by_key([deleted.key])

    restore_database(path)

    assert not DiaryLine.objects.exists()
    assert Message.objects.values_list("pk", "diary_status").get() == (
        retained.pk,
        Message.DiaryStatus.PENDING,
    )

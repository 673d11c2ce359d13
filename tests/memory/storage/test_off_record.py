"""Off-the-record text is in no backup, and in no file after a day."""

import pytest
from django.core.management import call_command

from agent.models import OutboxMessage, Reply, Routine
from agent.services import outbox
from agent.services.routines import create_routine
from memory.models import Memory, Message
from memory.restore.database import restore_database
from memory.services.candidates import propose_candidate
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory
from memory.services.messages import delete_messages_by_key, purge_off_record_messages
from memory.storage import backups, integrity
from memory.storage.migrate import prepare_database
from tests.memory.imports.samples import get_message_texts

SECRET = "zebraclinic"


@pytest.fixture(autouse=True)
def off_record_chat(scenario, set_time):
    set_time("2027-01-03 01:00")
    scenario.create_message(scenario.dm, "on the record")
    room = scenario.create_conversation("room", off_record=True)
    question = scenario.create_message(room, f"{SECRET} question")
    copies = {"recall_context": f"{SECRET} recall", "tool_calls": [{"input": f"{SECRET} call"}]}
    reply = Reply.objects.create(conversation=room, question=question, text=f"{SECRET} answer", **copies)
    outbox.enqueue_withheld_answer(reply, f"{SECRET} withheld")
    routine_reply = Reply.objects.create(conversation=room, text=f"{SECRET} post")
    routine_reply.messages.add(scenario.create_message(room, routine_reply.text, author=scenario.assistant))
    OutboxMessage.objects.create(key="post", conversation=room, text=routine_reply.text, reply=routine_reply)
    Reply.objects.create(conversation=room, text="later", **copies).shown_messages.add(question)
    candidate = propose_candidate(f"{SECRET} proposal", evidence=[build_evidence(question, SECRET)])
    outbox.enqueue_owner_message("card", candidate.text, candidate=candidate)
    create_memory("Asked to keep this", evidence=[build_evidence(question, SECRET)])
    Routine.objects.filter(pk=create_routine("News", "Summarise", cron="0 7 * * *").pk).update(
        source=question
    )


def assert_only_requested_items_remain():
    assert get_message_texts() == ["on the record"]
    assert Memory.objects.values_list("text", "review_reason").get() == ("Asked to keep this", "")
    assert (Routine.objects.count(), integrity.check_row_counts()) == (1, True)


def test_backup_omits_off_record_text_and_can_be_restored(tmp_path):
    backups.create_backup(path := tmp_path / "saved.sqlite3")
    assert SECRET.encode() not in path.read_bytes()
    assert Message.objects.count() == 3

    replaced_path = restore_database(path).replaced_path

    assert SECRET.encode() not in replaced_path.read_bytes()
    assert_only_requested_items_remain()


def test_migration_backup_omits_off_record_text():
    call_command("migrate", "sessions", "zero", verbosity=0)
    prepare_database()
    [path] = backups.list_backups()
    assert SECRET.encode() not in path.read_bytes()


def test_nightly_backup_removes_off_record_text_from_earlier_backup():
    path = backups.create_migration_backup(1)
    assert SECRET.encode() in path.read_bytes()
    backups.run_nightly_backup()
    assert not [path for path in backups.list_backups() if SECRET.encode() in path.read_bytes()]


def test_withheld_answer_is_deleted_with_its_question():
    delete_messages_by_key([Message.objects.get(text=f"{SECRET} question").key])
    assert not OutboxMessage.objects.filter(text=f"{SECRET} withheld").exists()


def test_purge_removes_off_record_text_from_database_files_after_a_day(set_time, data_directory):
    set_time("2027-01-04 00:59")
    purge_off_record_messages()
    assert OutboxMessage.objects.count() == 3

    set_time("2027-01-04 01:01")
    purge_off_record_messages()

    assert not [path for path in data_directory.glob("opoo.sqlite3*") if SECRET.encode() in path.read_bytes()]
    assert_only_requested_items_remain()

from contextlib import closing, nullcontext, suppress

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import User
from django.db import connection
from django.utils import timezone

from agent.diary.pipeline import get_pending_days, write_diaries
from agent.discord import daily_review
from agent.models import OutboxMessage, Reply
from memory.forgetting import forget_targets
from memory.health import report_problem
from memory.models import Conversation, DiaryEntry, DiaryLine, Memory, Message, Problem
from memory.queries.audience import OWNER_SCOPE
from memory.queries.review import get_due_memories, get_stale_lines
from memory.recall import recall_context
from memory.services.candidates import promote_candidate, propose_candidate
from memory.services.diary import create_diary_line
from memory.services.evidence import build_evidence
from memory.services.memories import create_memory, edit_memory, flag_for_review
from memory.services.messages import delete_messages, delete_messages_by_key, store_message
from memory.services.tombstones import build_line_source_key, get_tombstoned_keys
from memory.storage import backups
from memory.utils.errors import ApplicationError
from tests.fakes.claude import make_json_response, make_text_response
from tests.scenario import generate_reply

SECRET = "zebraclinic"


@pytest.fixture
def secret_message(scenario, claude):
    """Return a message whose text is also in a reply, the diary, a candidate, a memory's history and the index."""
    message = scenario.create_message(scenario.dm, f"木曜に {SECRET} で検査")
    claude.enqueue_responses(make_text_response(f"{SECRET} ですね"))
    reply = generate_reply(message)
    reply.messages.add(scenario.create_message(scenario.dm, reply.text, author=scenario.assistant))
    generate_reply(scenario.create_message(scenario.study, "木曜の検査はどこ?"))
    scenario.create_message(scenario.study, "牛乳を買う", sent_at="2020-01-01 10:00")
    write_diaries([message.day])
    memory = promote_candidate(
        propose_candidate(f"{SECRET} に通院", evidence=[build_evidence(message, SECRET)])
    )
    edit_memory(memory, text="通院している")
    return message


def read_database_files(data_directory):
    return b"".join(path.read_bytes() for path in data_directory.glob("opoo.sqlite3*"))


@pytest.mark.parametrize("target_kind", ["text", "message", "day", "conversation"])
def test_forget_deletes_derived_rows_and_file_contents(secret_message, data_directory, target_kind):
    targets = {
        "text": "Ｚｅｂｒａ Clinic",
        "message": secret_message,
        "day": DiaryEntry.objects.get(),
        "conversation": secret_message.conversation,
    }
    assert SECRET.encode() in read_database_files(data_directory)
    forget_targets(targets[target_kind])
    assert SECRET[:8].encode() not in read_database_files(data_directory)
    assert not Memory.objects.exists()
    assert "牛乳" in recall_context("牛乳", OWNER_SCOPE).context


def test_forget_command_previews_without_yes_and_lists_backups(secret_message, run_command):
    backups.run_nightly_backup()
    assert "memories: 1" in run_command("forget", SECRET).stdout
    assert Memory.objects.exists()
    assert "These files still hold it" in run_command("forget", SECRET, "--yes").stdout
    assert run_command("forget", SECRET).stdout == "Nothing matches.\n"


def test_forget_returns_database_path_when_reader_blocks_checkpoint(
    secret_message, data_directory, monkeypatch
):
    monkeypatch.setattr("memory.utils.wal.CHECKPOINT_TIMEOUT_MS", 10)
    with closing(connection.copy()) as reader, reader.cursor() as cursor:
        cursor.execute("BEGIN").execute("SELECT count(*) FROM memory_message")
        assert forget_targets(SECRET) == [data_directory / "opoo.sqlite3"]
    assert forget_targets(SECRET) == []
    assert SECRET.encode() not in read_database_files(data_directory)


def test_tombstone_rejects_old_mentions_but_accepts_new_message(secret_message, scenario):
    forget_targets(SECRET)
    assert (
        store_message(
            Message(key=secret_message.key, conversation=scenario.dm, author=scenario.owner, text="x")
        )
        is None
    )
    assert (
        scenario.create_message(
            scenario.study, f"an old log about {SECRET.upper()}", sent_at="2026-01-01 10:00"
        )
        is None
    )
    assert propose_candidate(f"goes to {SECRET}") is None
    assert scenario.create_message(scenario.dm, f"{SECRET} again")


def test_forget_redacts_thread_name_containing_text(scenario):
    thread = scenario.create_conversation(f"about {SECRET}", kind="thread")
    forget_targets(SECRET)
    assert Conversation.objects.get(pk=thread.pk).name == "…"


def test_delete_message_deletes_sole_source_lines_and_flags_the_rest(secret_message, scenario):
    other = scenario.create_message(scenario.dm, "金曜は休み")
    shared = create_diary_line(secret_message.day, "both", [secret_message, other], origin="written")
    edited = create_diary_line(secret_message.day, "mine", [secret_message])
    delete_messages_by_key([secret_message.key])
    assert not DiaryLine.objects.filter(text__contains="で検査").exists()
    assert set(get_stale_lines()) == {shared, edited}
    assert "deleted" in get_due_memories().get().review_reason
    assert not Reply.objects.filter(recall_context__contains="で検査").exists()


def test_forget_deletes_later_answer_that_repeats_text(scenario, claude):
    message = scenario.create_message(scenario.dm, "健診で二型糖尿病と診断された", sent_at="2026-12-01 10:00")
    for text in ("二型糖尿病と診断されたそうです", "来年も受けましょう"):
        claude.enqueue_responses(make_text_response(text))
        generate_reply(scenario.create_message(scenario.study, "健診はどうだった?")).messages.add(
            scenario.create_message(scenario.study, text, author=scenario.assistant)
        )
    forget_targets(DiaryEntry(day=message.day))
    assert [message.text for message in scenario.assistant.messages.all()] == ["来年も受けましょう"]


def test_forget_question_deletes_answer_after_its_context_was_forgotten(scenario, claude, data_directory):
    scenario.create_message(scenario.dm, f"検査は {SECRET} で")
    claude.enqueue_responses(make_text_response("七時です"))
    reply = generate_reply(question := scenario.create_message(scenario.study, "検査の日の夕食は何時?"))
    reply.messages.add(
        answer := scenario.create_message(scenario.study, reply.text, author=scenario.assistant)
    )
    assert SECRET in reply.recall_context
    forget_targets(SECRET)
    assert set(Message.objects.all()) == {question, answer}
    assert SECRET.encode() not in read_database_files(data_directory)
    forget_targets(question)
    assert not Message.objects.exists()
    assert not Reply.objects.exists()


def test_forget_flags_memory_that_has_other_evidence(scenario):
    messages = [
        scenario.create_message(scenario.dm, "短くして", sent_at=f"2026-12-0{day} 10:00") for day in (1, 2)
    ]
    memory = create_memory(
        "返事は短く", evidence=[build_evidence(message, message.text) for message in messages]
    )
    forget_targets(DiaryEntry(day=messages[0].day))
    assert get_due_memories().get().evidence.count() == 1
    forget_targets(memory)
    assert not Message.objects.exists()


def test_forget_deletes_admin_log_entry_of_memory(scenario):
    forgotten, retained = create_memory("青い箱"), create_memory("赤い箱")
    LogEntry.objects.log_actions(User.objects.create(username="owner").pk, [forgotten, retained], CHANGE)
    forget_targets(forgotten)
    assert LogEntry.objects.get().object_repr == "赤い箱"


def test_diary_regenerates_other_sources_of_forgotten_line(scenario, claude):
    retained, forgotten = (
        scenario.create_message(scenario.dm, "宿は2泊"),
        scenario.create_message(scenario.dm, f"その後 {SECRET} へ"),
    )
    claude.enqueue_responses(
        make_json_response(lines=[{"text": "2泊してから通院する", "sources": [retained.ref, forgotten.ref]}])
    )
    write_diaries([retained.day])
    forget_targets(SECRET)
    write_diaries(get_pending_days(retained.day))
    assert DiaryLine.objects.get().messages.get() == retained


@pytest.mark.parametrize("repeats_secret", [False, True])
def test_reply_in_progress_stores_no_forgotten_text(scenario, claude, repeats_secret):
    scenario.create_message(scenario.travel, f"検査は {SECRET} で")

    def forget_and_respond(request):
        forget_targets(SECRET)
        return make_text_response(SECRET if repeats_secret else "木曜です")

    claude.enqueue_responses(forget_and_respond)
    with pytest.raises(ApplicationError) if repeats_secret else nullcontext():
        generate_reply(scenario.create_message(scenario.dm, "検査はどこ?"))
    assert SECRET in claude.last_request_text
    assert SECRET not in str(list(Reply.objects.values()))


def test_forget_deletes_review_card_and_redacts_problem():
    memory = flag_for_review(create_memory("リチウムを服用中"), "why")
    daily_review.enqueue_daily_review(timezone.localdate())
    report_problem("claude", "Refused.", f"(API: bad text {SECRET})")
    forget_targets(memory, SECRET)
    assert OutboxMessage.objects.get().key.startswith("morning:")
    assert Problem.objects.get(key="claude").fix == "…"


def test_forget_removes_stale_copy_from_database_page(scenario, data_directory):
    # Reproduces the stale copy that a page split can leave.
    connection.cursor().execute("PRAGMA secure_delete=OFF")
    delete_messages(Message.objects.filter(pk=scenario.create_message(scenario.dm, f"{SECRET} " * 40).pk))
    connection.cursor().execute("PRAGMA secure_delete=ON")
    forget_targets(SECRET)
    assert SECRET.encode() not in read_database_files(data_directory)


def test_forget_excludes_sources_from_rewrite_when_text_matches_only_line(scenario):
    message = scenario.create_message(scenario.dm, "あの病院に行った")
    create_diary_line(message.day, f"{SECRET} に通院した", [message], origin="written")
    forget_targets(SECRET)
    assert get_tombstoned_keys([build_line_source_key(message)])


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_reply_that_cites_deleted_line_is_withheld_only_if_it_was_forgotten(scenario, claude, is_forgotten):
    line = create_diary_line(timezone.localdate(), "検査は木曜", [], origin="written")

    def delete_and_respond(request):
        rows = DiaryLine.objects.all()
        if is_forgotten:
            forget_targets(rows.get())
        else:
            rows.delete()
        return make_text_response(f"Thursday.<sources>{line.ref}</sources>")

    claude.enqueue_responses(delete_and_respond)
    with suppress(ApplicationError):
        generate_reply(scenario.create_message(scenario.dm, "検査はいつ?"))
    assert Reply.objects.exists() != is_forgotten

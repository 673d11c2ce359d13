import json

import pytest
import zstandard

from agent.models import MuteKind, Routine
from agent.services.routines import unmute_routine
from memory.imports.deduplication import exclude_duplicates
from memory.imports.pipeline import run_import
from memory.imports.undo import approve_instructions, undo_import
from memory.models import (
    Audience,
    Conversation,
    DreamingCandidate,
    ImportRun,
    Memory,
    Message,
    Person,
    Settings,
)
from memory.queries.review import get_waiting_candidates
from memory.services.candidates import reject_candidate
from memory.services.conversations import set_readers, upsert_conversation
from memory.services.messages import store_message
from tests.memory.imports import samples
from tests.memory.imports.samples import (
    BOT_ID,
    DM_CHANNEL_ID,
    GARDEN_CHANNEL_ID,
    GUEST_ID,
    OWNER_ID,
    SESSION_SNAPSHOT,
    THREAD_ID,
    format_jsonl,
    get_diary_lines,
    get_message_texts,
    make_assistant_event,
    make_exporter_json,
    make_exporter_message,
    make_transcript_event,
    make_user_event,
    read_files,
    write_files,
)
from tests.scenario import parse_local_time

SENT_AT = parse_local_time("2026-03-01 10:00:05")


@pytest.fixture
def state_directory(tmp_path):
    return samples.create_openclaw_state(tmp_path / ".openclaw")


def test_import_stores_chat_messages_and_skips_automated_turns(state_directory):
    report = run_import(state_directory)
    messages = [
        (message.conversation.key, message.author.role, message.text[:15])
        for message in Message.objects.chronological()
    ]
    assert messages == [
        (f"discord:{GARDEN_CHANNEL_ID}", "owner", "トマトの苗を三本"),
        (f"discord:{GARDEN_CHANNEL_ID}", "assistant", "支柱も要ります"),
        (f"discord:{GARDEN_CHANNEL_ID}", "guest", "seed list\n\n[see"),
        (f"discord:{GARDEN_CHANNEL_ID}", "guest", "seeds.txt\nbasil"),
        (f"discord:{DM_CHANNEL_ID}", "owner", "合鍵は植木鉢の下"),
        (f"discord:{DM_CHANNEL_ID}", "assistant", "覚えました"),
        (f"discord:{THREAD_ID}", "owner", "long long long "),
    ]
    assert Message.objects.get(kind=Message.Kind.EXTERNAL).parent_message.key == "discord:102"
    assert [conversation.kind for conversation in Conversation.objects.filter(reader_ids__isnull=True)] == [
        "channel",
        "dm",
        "thread",
    ]
    assert not report.unreadable


def test_import_stores_diary_without_dreams_and_memories_as_candidates(state_directory):
    run_import(state_directory)
    assert get_diary_lines() == [("2026-03-01", "苗を買った。")]
    assert {candidate.text for candidate in get_waiting_candidates()} == {"The soil is clay.", "Grows herbs."}
    assert not Memory.objects.exists()


def test_import_applies_persona_and_rules_only_after_approval(state_directory):
    report = run_import(state_directory)
    assert "| Speak like a gardener." in report.format_text()
    assert Settings.load().persona == ""
    assert run_import(state_directory).instructions_run == report.instructions_run
    approve_instructions(report.instructions_run)
    assert Settings.load().persona == "Speak like a gardener."
    assert Settings.load().rules == "Never guess the weather."
    assert run_import(state_directory).instructions_run is None


def test_import_creates_paused_owner_only_routines_from_owner_jobs(state_directory):
    run_import(state_directory)
    routine = Routine.objects.get()
    assert routine.name == "water"
    assert routine.schedule_text == "30 6 * * * Europe/Lisbon"
    assert routine.is_paused is True
    assert routine.conversation.key == f"discord:{GARDEN_CHANNEL_ID}"
    assert routine.audience == Audience.get_owner_only()


def test_second_import_adds_nothing_and_undo_deletes_everything(state_directory):
    first_report = run_import(state_directory)
    reject_candidate(DreamingCandidate.objects.get(text="Grows herbs."))
    assert not run_import(state_directory).imported_counts.total()
    undo_import(first_report.import_run)
    assert get_message_texts() == []
    assert get_diary_lines() == []
    assert Routine.objects.count() == 0
    assert ImportRun.objects.count() == 0
    assert run_import(state_directory).imported_counts.total() == first_report.imported_counts.total() - 1


def test_undo_keeps_routine_when_owner_resumed_it(state_directory):
    report = run_import(state_directory)
    unmute_routine(Routine.objects.get(), MuteKind.PAUSE)
    undo_import(report.import_run)
    assert Routine.objects.get().name == "water"


def test_import_reads_wal_of_open_database_without_writing_to_source(state_directory, data_directory):
    with samples.open_agent_database(state_directory) as database:
        samples.add_session(
            database,
            "new",
            "agent:main:main",
            [make_user_event(40, "only in the WAL", DM_CHANNEL_ID, 140)],
        )
        files_before = read_files(state_directory)
        run_import(state_directory)
        assert read_files(state_directory) == files_before
    assert "only in the WAL" in get_message_texts()
    assert not any(
        samples.SECRET_TOKEN.encode() in content for content in read_files(data_directory).values()
    )


def test_import_leaves_source_unchanged_when_database_is_closed(state_directory):
    files_before = read_files(state_directory)
    run_import(state_directory)
    assert read_files(state_directory) == files_before


def test_import_merges_into_live_channel_without_duplicates_or_reader_changes(state_directory, scenario):
    garden = upsert_conversation(f"discord:{GARDEN_CHANNEL_ID}", name="renamed")
    set_readers(garden, [scenario.owner, scenario.partner])
    for message_id, author, text in [
        (101, scenario.owner, "@opoo トマトの苗を三本"),
        (150, scenario.assistant, "支柱も要ります"),
        (102, scenario.partner, "seeds"),
    ]:
        store_message(
            Message(
                key=f"discord:{message_id}", conversation=garden, author=author, text=text, sent_at=SENT_AT
            )
        )
    run_import(state_directory)
    garden.refresh_from_db()
    assert [message.text for message in garden.messages.chronological()] == [
        "@opoo トマトの苗を三本",
        "支柱も要ります",
        "seeds",
    ]
    assert garden.name == "renamed"
    assert len(garden.reader_ids) == 2


def test_later_export_or_fetch_of_channel_adds_no_duplicates(state_directory, import_files):
    run_import(state_directory)
    texts_before = get_message_texts()
    import_files(
        {
            "garden.json": make_exporter_json(
                make_exporter_message(101, "トマトの苗を三本"),
                make_exporter_message(150, "支柱も", author_id=BOT_ID),
            )
        }
    )
    assert get_message_texts() == texts_before
    common_fields = {
        "conversation": Conversation.objects.get(name="garden"),
        "author": Person.get_assistant(),
        "sent_at": SENT_AT,
    }
    fetched_messages = [
        Message(key="discord:150", text="支柱も要ります", **common_fields),
        Message(key="discord:151", text="別件", **common_fields),
    ]
    assert exclude_duplicates(fetched_messages) == fetched_messages[1:]


def test_import_never_grants_owner_role_to_discord_account(state_directory, monkeypatch):
    monkeypatch.setenv("OPOO_OWNER_ID", GUEST_ID)
    run_import(state_directory)
    assert not Person.objects.filter(key__startswith="discord:", role=Person.Role.OWNER).exists()
    assert [
        message.author.is_owner
        for message in Message.objects.filter(key__in=["discord:101", "discord:102"]).order_by("key")
    ] == [False, True]


def test_import_stores_archives_but_not_deleted_sessions_or_abandoned_branches(state_directory):
    def compress_events(*events):
        return zstandard.compress(format_jsonl(*events).encode())

    cold_event = {
        "kind": "event",
        "row": {"seq": 1, "event_json": json.dumps(make_assistant_event(43, "from the cold"))},
    }
    write_files(
        state_directory / "agents/main/sessions",
        {
            "cold/abc.jsonl.zst": compress_events({"kind": "header"}, cold_event),
            "gone.jsonl.deleted.1.a.zst": compress_events(
                make_user_event(44, "deleted file", DM_CHANNEL_ID, 144)
            ),
        },
    )
    write_files(
        state_directory,
        {
            "workspace/memory/2026-03-02-gone.md": SESSION_SNAPSHOT.replace("s1", "gone").replace(
                "合鍵", "deleted"
            )
        },
    )
    with samples.open_agent_database(state_directory) as database:
        for reason, minute in [("reset", 41), ("deleted", 42)]:
            row = [
                reason,
                reason,
                compress_events(make_user_event(minute, f"{reason} row", DM_CHANNEL_ID, minute)),
            ]
            database.execute(
                "INSERT INTO session_transcript_archives VALUES (?, 'agent:main:main', ?, ?, '')", row
            )
        database.execute("INSERT INTO session_transcript_cold_archives VALUES ('s0', NULL, 'abc.jsonl.zst')")
        database.execute(
            "DELETE FROM session_transcript_active_events WHERE session_id = 's1' AND event_seq = 1"
        )
    run_import(state_directory)
    assert get_message_texts()[-2:] == ["reset row", "from the cold"]
    assert Message.objects.get(text="from the cold").conversation.name == "garden"
    assert not [text for text in get_message_texts() if "deleted" in text or text == "覚えました"]


def test_import_keeps_turns_private_when_typed_outside_discord(state_directory):
    webchat_fields = {"__openclaw": {"senderIsOwner": True, "transport": {"channel": "webchat"}}}
    with samples.open_agent_database(state_directory) as database:
        guest_event = make_user_event(40, "hello", DM_CHANNEL_ID, 140, author_id=GUEST_ID)
        samples.add_session(
            database,
            "a",
            "agent:main:main",
            [guest_event, make_transcript_event(41, "user", "aside"), make_assistant_event(42, "aside")],
        )
        webchat_events = [
            make_transcript_event(43, "user", "aside", **webchat_fields),
            make_assistant_event(44, "aside"),
        ]
        samples.add_session(database, "b", f"agent:main:discord:channel:{GARDEN_CHANNEL_ID}", webchat_events)
    run_import(state_directory)
    assert [message.conversation.key.split(":")[0] for message in Message.objects.filter(text="aside")] == [
        "openclaw"
    ] * 4


def test_import_reads_sender_from_preamble_in_older_json_lines(import_files):
    def build_content(message_id, sender_id, text):
        metadata = {
            "message_id": message_id,
            "sender_id": sender_id,
            "conversation_label": f"Guild #garden channel id:{GARDEN_CHANNEL_ID}",
        }
        preamble = f"Conversation info (untrusted metadata):\n```json\n{json.dumps(metadata)}\n```\n\n"
        return [{"type": "text", "text": f"{preamble}[Sun 2026-03-01 10:00 GMT+9] {text}"}]

    events = [
        make_transcript_event(0, "user", build_content("7", OWNER_ID, "mine")),
        make_assistant_event(1, "noted"),
        make_transcript_event(2, "user", build_content("8", GUEST_ID, "theirs")),
        make_transcript_event(3, "user", "Read HEARTBEAT.md if it exists."),
        make_assistant_event(4, "Nothing is due."),
    ]
    import_files(
        {
            "openclaw.json": f"{{commands: {{ownerAllowFrom: ['{OWNER_ID}']}}}}",
            "agents/main/sessions/old.jsonl": format_jsonl({"type": "session", "id": "old"}, *events),
            "cron/jobs.json": json.dumps(
                {"jobs": [samples.CRON_JOBS[0] | {"schedule": {"everyMs": 5_400_000}}]}
            ),
        }
    )
    garden = Conversation.objects.get(key=f"discord:{GARDEN_CHANNEL_ID}")
    assert [(message.author.role, message.text) for message in garden.messages.chronological()] == [
        ("owner", "mine"),
        ("assistant", "noted"),
        ("guest", "theirs"),
    ]
    assert Message.objects.get(key="discord:7").text == "mine"
    assert len(get_message_texts()) == 3
    assert Routine.objects.get().schedule_text == "every 1:30:00"


def test_import_stores_snapshot_only_when_transcript_is_missing(state_directory, import_files):
    run_import(state_directory / "workspace")
    assert get_message_texts() == []
    import_files(samples.WORKSPACE_FILES)
    assert get_message_texts() == ["合鍵は植木鉢の下", "覚えました"]


@pytest.mark.parametrize("step", [1, -1], ids=["workspace_first", "state_first"])
def test_import_adds_no_duplicates_from_detached_workspace_and_state_directory(
    state_directory, tmp_path, step
):
    for path in [write_files(tmp_path / "detached", samples.WORKSPACE_FILES), state_directory][::step] * 2:
        run_import(path)
    messages = Message.objects.filter(text__in=["合鍵は植木鉢の下", "覚えました"])
    assert [message.conversation.key for message in messages] == [f"discord:{DM_CHANNEL_ID}"] * 2


def test_import_restores_snapshot_after_transcript_import_is_undone(state_directory, import_files):
    import_files(samples.WORKSPACE_FILES)
    undo_import(run_import(state_directory).import_run)
    import_files()
    assert get_message_texts() == ["合鍵は植木鉢の下", "覚えました"]


def test_import_keeps_snapshot_private_when_turns_have_no_discord_metadata(import_files):
    import_files(
        {
            "2026-03-01-1015.md": SESSION_SNAPSHOT.replace(
                "main:main", f"main:discord:channel:{GARDEN_CHANNEL_ID}"
            )
        }
    )
    assert [message.conversation.key.split(":")[0] for message in Message.objects.all()] == ["openclaw"] * 2


def test_import_stores_summary_without_header_when_snapshot_has_no_turns(import_files):
    header = SESSION_SNAPSHOT.partition("## ")[0]
    import_files({"2026-03-01-1015.md": header, "2026-03-02-keys.md": f"{header}We talked about keys."})
    assert get_diary_lines() == [("2026-03-02", "We talked about keys.")]


def test_import_prefers_workspace_rules_to_those_of_nested_project(import_files):
    report = import_files(samples.WORKSPACE_FILES | {"app/AGENTS.md": "Run the linter.", "app/MEMORY.md": ""})
    assert report.instructions["rules"] == "Never guess the weather."


def test_import_reports_damaged_database_and_still_stores_workspace(state_directory):
    write_files(
        state_directory,
        {"agents/main/agent/openclaw-agent.sqlite": "not a database " * 99, "openclaw.json": "{{"},
    )
    assert set(run_import(state_directory).unreadable) == {
        "agents/main/agent/openclaw-agent.sqlite",
        "openclaw.json",
    }
    assert get_diary_lines() == [("2026-03-01", "苗を買った。")]

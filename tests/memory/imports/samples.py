"""Builders for small, fictional import files."""

import json
import sqlite3
from contextlib import closing

import zstandard

from memory.models import DiaryLine, Message

OWNER_ID = "11"
GUEST_ID = "12"
BOT_ID = "13"
GARDEN_CHANNEL_ID = "21"
DM_CHANNEL_ID = "22"
THREAD_ID = "23"
SECRET_TOKEN = "sk-ant-" + "t0ken" * 8


def write_files(directory, files):
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def get_message_texts():
    return list(Message.objects.order_by("sent_at", "pk").values_list("text", flat=True))


def get_diary_lines():
    return [(str(line.day), line.text) for line in DiaryLine.objects.order_by("entry__day", "pk")]


def format_jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def make_plain_message(number, text, **fields):
    timestamp = f"2026-03-01T10:{number % 60:02}:00+09:00"
    return {
        "id": str(number),
        "time": timestamp,
        "channel": "general",
        "author": "owner",
        "text": text,
    } | fields


def make_exporter_json(*messages, channel_id=GARDEN_CHANNEL_ID):
    channel = {"id": channel_id, "type": "GuildTextChat", "category": "Home", "name": "garden"}
    return json.dumps({"guild": {"id": "1", "name": "Home"}, "channel": channel, "messages": messages})


def make_exporter_message(message_id, content, *, author_id=OWNER_ID, minute=0, **fields):
    author = {
        "id": author_id,
        "name": f"user{author_id}",
        "nickname": f"Nick{author_id}",
        "isBot": author_id == BOT_ID,
    }
    timestamp = f"2026-03-01T01:{minute:02}:05+00:00"
    message = {"id": str(message_id), "type": "Default", "timestamp": timestamp, "timestampEdited": None}
    return message | {"content": content, "author": author, "attachments": [], "embeds": []} | fields


def make_transcript_event(minute, role, content, **fields):
    message = {"role": role, "content": content} | fields
    timestamp = f"2026-03-01T01:{minute:02}:00.000Z"
    return {"type": "message", "id": f"{role}{minute}", "timestamp": timestamp, "message": message}


def make_user_event(minute, text, channel_id, message_id, author_id=OWNER_ID):
    transport = {"channel": "discord", "conversationRef": f"conv{channel_id}", "messageId": str(message_id)}
    metadata = {
        "senderId": author_id,
        "senderName": f"Nick{author_id}",
        "senderIsOwner": author_id == OWNER_ID,
        "transport": transport,
    }
    return make_transcript_event(minute, "user", text, **{"__openclaw": metadata})


def make_assistant_event(minute, text):
    return make_transcript_event(
        minute, "assistant", [{"type": "toolCall", "name": "read"}, {"type": "text", "text": text}]
    )


TEXT_WITH_ATTACHMENT = (
    'seed list\n\n<file name="seeds.txt" mime="text/plain">\n\n<<<EXTERNAL_UNTRUSTED_CONTENT id="a">>>\n'
    'Source: External\n---\nbasil\n<<<END_EXTERNAL_UNTRUSTED_CONTENT id="a">>>\n</file>'
)
SESSIONS = {
    f"agent:main:discord:channel:{GARDEN_CHANNEL_ID}": [
        make_user_event(0, "トマトの苗を三本", GARDEN_CHANNEL_ID, 101),
        make_assistant_event(0, "[[reply_to_current]] 支柱も要ります"),
        make_user_event(5, TEXT_WITH_ATTACHMENT, GARDEN_CHANNEL_ID, 102, author_id=GUEST_ID),
        make_transcript_event(6, "toolResult", [{"type": "text", "text": SECRET_TOKEN}]),
        make_assistant_event(6, "NO_REPLY"),
    ],
    "agent:main:main": [
        make_user_event(10, "合鍵は植木鉢の下", DM_CHANNEL_ID, 103),
        make_assistant_event(11, "覚えました"),
        make_transcript_event(
            12, "user", "[OpenClaw heartbeat poll]", provenance={"kind": "internal_system"}
        ),
        make_assistant_event(13, "All is calm."),
    ],
    f"agent:main:discord:channel:{THREAD_ID}": [make_user_event(20, "long " * 400 + "draft", THREAD_ID, 104)],
    "agent:main:cron:watering": [
        make_transcript_event(30, "user", "[cron:watering water] Remind."),
        make_assistant_event(31, "Water!"),
    ],
}
CRON_JOBS = [
    {
        "name": "water",
        "schedule": {"kind": "cron", "expr": "30 6 * * *", "tz": "Europe/Lisbon"},
        "payload": {"kind": "agentTurn", "message": "Say whether it will rain."},
        "delivery": {"mode": "announce", "channel": "discord", "to": f"channel:{GARDEN_CHANNEL_ID}"},
    },
    {
        "name": "dreaming",
        "declarationKey": "memory-core:dreaming",
        "schedule": {"kind": "every", "everyMs": 60_000},
        "payload": {"kind": "agentTurn", "message": "Dream."},
    },
]
SESSION_SNAPSHOT = (
    "# Session: 2026-03-01 10:15:00 Asia/Tokyo\n\n- **Session Key**: agent:main:main\n- **Session ID**: s1\n\n"
    '## Conversation Summary\n\nuser: "合鍵は植木鉢の下"\nassistant: "覚えました"\n'
)
WORKSPACE_FILES = {
    "SOUL.md": "Speak like a gardener.",
    "AGENTS.md": "Never guess the weather.",
    "TOOLS.md": "The shed camera is at 10.0.0.9.",
    "USER.md": "# User\n\n<!-- observed: 2026-01-01 | status: superseded -->\n\n- Grows roses.\n\n"
    "<!-- observed: 2026-02-01 | status: active -->\n\n- Grows herbs.\n\n"
    "<!-- observed: YYYY-MM-DD | status: active -->\n\n- Prefer ...\n",
    "memory/MEMORY.md": "## Promoted From Short-Term Memory (2026-03-02)\n\n<!-- openclaw-memory-promotion:a -->\n"
    "- The soil is clay. [score=0.8 signals=1 recalls=3 avg=0.6 source=memory/a.md:1-1] <!-- importance: 5 -->\n"
    "<!-- openclaw-memory-promotion:b -->\n- Session: 2026-03-01 10:15:00 UTC: **Session ID**: s1 [score=0.5]\n",
    "memory/2026-03-01.md": "# 2026-03-01\n\n- 苗を買った。\n\n## Light Sleep\n"
    "<!-- openclaw:dreaming:light:start -->\n- Candidate: noise\n<!-- openclaw:dreaming:light:end -->\n",
    "memory/2026-03-01-1015.md": SESSION_SNAPSHOT,
    "memory/dreaming/rem/2026-03-01.md": "# REM Sleep\n\n- A reflection.",
    "memory/.dreams/session-corpus/2026-03-01.txt": "User: again",
    "prompts/0001.txt": "You are a machine-made prompt.",
    "skills/weather/SKILL.md": "Call the service.",
    "DREAMS.md": "# Dream Diary\n\nI dreamt of basil.",
}
AGENT_DATABASE_SCHEMA = """
    PRAGMA journal_mode=WAL;
    CREATE TABLE transcript_events (session_id, seq, event_json, event_zstd);
    CREATE TABLE session_transcript_active_events (session_id, event_seq);
    CREATE TABLE session_windows (session_id, session_key);
    CREATE TABLE conversations (conversation_id, channel, kind, peer_id, native_channel_id, thread_id, label);
    CREATE TABLE session_transcript_archives (session_id, session_key, reason, archive_blob, archive_name);
    CREATE TABLE session_transcript_cold_archives (session_id, archive_blob, archive_name);
    CREATE TABLE auth_profiles (secret);
"""


def open_agent_database(state_directory):
    return closing(
        sqlite3.connect(state_directory / "agents/main/agent/openclaw-agent.sqlite", isolation_level=None)
    )


def add_session(database, session_id, session_key, events):
    database.execute("INSERT INTO session_windows VALUES (?, ?)", [session_id, session_key])
    for index, text in enumerate(map(json.dumps, events)):
        payload = [None, zstandard.compress(text.encode())] if len(text) > 1024 else [text, None]
        database.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?)", [session_id, index, *payload])
        database.execute("INSERT INTO session_transcript_active_events VALUES (?, ?)", [session_id, index])


def create_openclaw_state(state_directory):
    config = f"""{{ // JSON5
        agents: {{defaults: {{workspace: "/home/somebody/.openclaw/workspace"}}}},
        commands: {{ownerAllowFrom: ["discord:{OWNER_ID}"]}}, channels: {{discord: {{token: "{SECRET_TOKEN}"}}}},
    }}"""
    write_files(
        state_directory,
        {"openclaw.json": config, "agents/main/agent/openclaw-agent.sqlite": "", "state/openclaw.sqlite": ""},
    )
    write_files(state_directory / "workspace", WORKSPACE_FILES)
    with open_agent_database(state_directory) as database:
        database.executescript(AGENT_DATABASE_SCHEMA)
        database.execute("INSERT INTO auth_profiles VALUES (?)", [SECRET_TOKEN])
        conversation_rows = [
            (
                f"conv{GARDEN_CHANNEL_ID}",
                "channel",
                GARDEN_CHANNEL_ID,
                GARDEN_CHANNEL_ID,
                None,
                "discord:1#garden",
            ),
            (f"conv{DM_CHANNEL_ID}", "direct", OWNER_ID, DM_CHANNEL_ID, None, None),
            (f"conv{THREAD_ID}", "channel", THREAD_ID, THREAD_ID, THREAD_ID, "discord:1#draft"),
        ]
        database.executemany(
            "INSERT INTO conversations VALUES (?, 'discord', ?, ?, ?, ?, ?)", conversation_rows
        )
        for index, (session_key, events) in enumerate(SESSIONS.items()):
            add_session(database, f"s{index}", session_key, events)
    with closing(
        sqlite3.connect(state_directory / "state/openclaw.sqlite", isolation_level=None)
    ) as database:
        database.execute("CREATE TABLE cron_jobs (declaration_key, job_json)")
        database.executemany(
            "INSERT INTO cron_jobs VALUES (NULL, ?)", [[json.dumps(job)] for job in CRON_JOBS]
        )
    return state_directory

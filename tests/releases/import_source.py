"""The OpenClaw state directory that the release scenario imports."""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tests.memory.imports import samples

DELETED_CANDIDATE = "Keeps two beehives."
FORGOTTEN_TEXT = "梅酒の壺は床下に隠してある"
FORGOTTEN_MESSAGE_KEY = "discord:106"
FORGOTTEN_MESSAGE_TEXT = "The surprise party is in the boathouse."
SCHEDULES = [
    {"kind": "cron", "expr": "15 7 * * 1", "tz": "Asia/Tokyo"},
    {"kind": "every", "everyMs": 5_400_000},
    {"kind": "at", "at": "2026-12-24T09:00:00Z"},
]


def write_openclaw_zip(path):
    """Write the OpenClaw sample with a "kept" and a "deleted" job of each schedule kind."""
    with tempfile.TemporaryDirectory() as directory:
        state = samples.create_openclaw_state(Path(directory))
        files = {
            "MEMORY.md": f"- {DELETED_CANDIDATE}\n",
            "notes/compost.md": "# Compost\n\nTurn the heap every second week.\n",
        }
        samples.write_files(state / "workspace", files)
        with samples.open_agent_database(state) as database:
            events = [
                samples.make_user_event(40, FORGOTTEN_TEXT, samples.THREAD_ID, 105),
                samples.make_user_event(41, FORGOTTEN_MESSAGE_TEXT, samples.THREAD_ID, 106),
            ]
            samples.add_session(
                database, "private", f"agent:main:discord:channel:{samples.THREAD_ID}", events
            )
        with closing(sqlite3.connect(state / "state/openclaw.sqlite", isolation_level=None)) as database:
            for schedule in SCHEDULES:
                for name in (f"kept {schedule['kind']}", f"deleted {schedule['kind']}"):
                    payload = {"kind": "agentTurn", "message": f"Inspect the greenhouse ({name})."}
                    job = {"name": name, "schedule": schedule, "payload": payload}
                    database.execute("INSERT INTO cron_jobs VALUES (NULL, ?)", [json.dumps(job)])
        shutil.make_archive(str(path.with_suffix("")), "zip", state)

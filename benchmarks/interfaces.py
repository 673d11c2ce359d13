"""Time each command, night job, slash command and MCP tool: python -m benchmarks.interfaces DIRECTORY

It runs on a copy of DIRECTORY with synthetic history added. The fake Claude responds immediately.
"""

from benchmarks.temporary_copy import TEMPORARY_COPY  # isort: skip

import asyncio
import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from django.db import connection
from django.utils import timezone
from mcp import Client, StdioServerParameters

from benchmarks.datasets import MANAGE_COMMAND, create_temporary_directory, write_jsonl
from benchmarks.synthetic_history import populate_history
from memory.index.embedding_queue import embed_backlog
from memory.models import DiaryLine, Message, Person
from memory.services.conversations import upsert_conversation
from memory.services.messages import store_messages
from memory.storage.backups import MAX_DAILY_BACKUPS, build_backup_path, create_backup
from tests.fakes.claude import FakeClaude
from tests.fakes.discord import FakeDiscord

MESSAGES_PER_DAY = 200
IDLE_SECONDS = 120
QUESTION = "旅行の宿の件どうなった?"


@contextmanager
def print_duration(name):
    started_at = time.perf_counter()
    yield
    print(json.dumps({name: f"{time.perf_counter() - started_at:.3f} s"}, ensure_ascii=False), flush=True)


def time_command(*arguments):
    with print_duration(" ".join(Path(str(argument)).name for argument in arguments)):
        subprocess.run([*MANAGE_COMMAND, *map(str, arguments)], check=True, capture_output=True)


def add_todays_messages():
    """Add the same workload at every dataset size, so that night job times differ only by history size."""
    Message.objects.update(dreamt=True)
    DiaryLine.objects.update(dreamt=True)
    channel = upsert_conversation("today", name="today")
    owner = Person.get_owner()
    texts = Message.objects.values_list("text", flat=True)[:MESSAGES_PER_DAY]
    messages = [
        Message(key=f"today:{index}", conversation=channel, author=owner, text=text)
        for index, text in enumerate(texts)
    ]
    store_messages(messages)
    embed_backlog()


def time_commands(output_directory):
    time_command("status")
    time_command("search", QUESTION)
    # These backups lack the text, so `forget` must search all of each.
    for _day in range(MAX_DAILY_BACKUPS):
        create_backup(build_backup_path("manual"))
    time_command("remember", "自転車の鍵は玄関の青い箱")
    time_command("forget", "玄関の青い箱")
    time_command("forget", "玄関の青い箱", "--yes")
    time_command("backup", "--scrub")
    time_command("diary")
    time_command("dream")
    common_fields = {"time": timezone.now().isoformat(), "channel": "new", "author": "owner"}
    time_command(
        "ingest",
        write_jsonl(
            output_directory / "100.jsonl",
            ({"id": index, "text": f"メモ {index}"} | common_fields for index in range(100)),
        ),
    )
    time_command("export", output_directory / "export")
    time_command("backup", output_directory / "copy.sqlite3")
    connection.close()
    time_command("restore", output_directory / "copy.sqlite3")


async def time_mcp_tools():
    server = StdioServerParameters(
        command=MANAGE_COMMAND[0], args=[*MANAGE_COMMAND[1:], "mcp"], env=dict(os.environ)
    )
    calls = [
        ("memory_search", {"query": "映画"}),
        ("memory_search", {"query": QUESTION}),
        ("memory_get", {"day": str(timezone.localdate())}),
        ("remember", {"text": "テストは pytest で書く"}),
        ("log_exchange", {"user": "ビルドを直して", "assistant": "直しました"}),
    ]
    async with Client(server) as client:
        for name, arguments in calls:
            with print_duration(f"mcp {name}"):
                assert not (await client.call_tool(name, arguments)).is_error


def time_server(discord):
    channel = discord.create_channel("private", visible_to=[discord.owner])
    with psutil.Popen([*MANAGE_COMMAND, "serve", "--port", "0"], stdout=subprocess.DEVNULL) as process:
        try:
            with print_duration("serve, until the bot is connected"):
                discord.wait_until(lambda: discord.session and discord.commands, timeout=600)
            time.sleep(60)  # for the night jobs that are due, and the index to load
            options = {
                "recall": {"query": QUESTION},
                "remember": {"text": "朝は緑茶"},
                "forget": {"text": "朝は緑茶"},
            }
            for name in ("recall", "remember", "forget", "diary", "memories", "status", "new", "import"):
                with print_duration(f"/{name}"):
                    interaction = discord.run_slash_command(
                        discord.owner, channel, name, **options.get(name, {})
                    )
                    discord.wait_until(lambda interaction=interaction: interaction.responses, timeout=600)
            asyncio.run(time_mcp_tools())
            initial_cpu_seconds = get_cpu_seconds(process)
            time.sleep(IDLE_SECONDS)
            idle_load = (get_cpu_seconds(process) - initial_cpu_seconds) / IDLE_SECONDS
            print(json.dumps({"idle, of one core": f"{idle_load:.2%}"}))
        finally:
            process.terminate()


def get_cpu_seconds(parent):
    return sum(sum(process.cpu_times()[:4]) for process in (parent, *parent.children(recursive=True)))


with (
    TEMPORARY_COPY,
    create_temporary_directory() as output_directory,
    FakeClaude() as claude,
    FakeDiscord() as discord,
):
    os.environ |= claude.env | discord.get_environment()
    populate_history()
    add_todays_messages()
    time_commands(output_directory)
    time_server(discord)
    time_command("reindex")  # replaces every chunk, because populate_history shifted every sent_at
    time_command("reindex")

"""Measure the memory usage of the `serve` process tree."""

import json
import os
import shutil
import subprocess
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

import psutil
from websockets.sync.client import connect

from benchmarks.datasets import MANAGE_COMMAND, create_temporary_directory, run_command
from benchmarks.search_latency import QUESTIONS
from tests.fakes.claude import FakeClaude
from tests.fakes.discord import FakeDiscord

QUESTION_COUNT = 30
LOGIN_SCRIPT = """
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.create_superuser("benchmark"))
print(f"{settings.SESSION_COOKIE_NAME}={client.cookies[settings.SESSION_COOKIE_NAME].value}")
"""


def measure_memory_usage(source_directory: Path) -> dict[str, object]:
    """Return the PSS of `serve` after Discord replies, then after web searches and a web chat."""
    with (
        create_temporary_directory() as temporary_directory,
        FakeDiscord() as discord,
        FakeClaude() as claude,
    ):
        data_directory = temporary_directory / "home"
        shutil.copytree(source_directory, data_directory, ignore=shutil.ignore_patterns("*.sock"))
        channel = discord.create_channel("private", visible_to=[discord.owner])
        environment = os.environ | discord.get_environment() | claude.env | {"OPOO_HOME": str(data_directory)}
        headers = {"Cookie": run_command(data_directory, "shell", "-v0", "-c", LOGIN_SCRIPT).strip()}
        with subprocess.Popen(
            [*MANAGE_COMMAND, "serve", "--port", "0"], env=environment, stdout=subprocess.PIPE, text=True
        ) as server_process:
            try:
                discord.wait_until(lambda: discord.session)
                for reply_count, question in enumerate(QUESTIONS[:QUESTION_COUNT], 1):
                    discord.send_message(discord.owner, channel, question.text, mention=True)
                    discord.wait_until(
                        lambda reply_count=reply_count: len(discord.get_bot_messages(channel)) >= reply_count
                    )
                pss_megabytes = _measure_pss(psutil.Process(server_process.pid))
                host = server_process.stdout.readline().split("/")[2]
                workloads = {"after web searches": _run_web_searches, "after a web chat": _run_web_chat}
                for name, run_workload in workloads.items():
                    run_workload(host, headers)
                    pss_megabytes[name] = _measure_pss(psutil.Process(server_process.pid))["PSS MB"]
                return pss_megabytes
            finally:
                server_process.terminate()


def _run_web_searches(host: str, headers: dict[str, str]) -> None:
    for question in QUESTIONS[:QUESTION_COUNT]:
        with closing(HTTPConnection(host)) as connection:
            connection.request("GET", f"/search/?q={quote(question.text)}", headers=headers)
            assert connection.getresponse().status == HTTPStatus.OK


def _run_web_chat(host: str, headers: dict[str, str]) -> None:
    with connect(
        f"ws://{host}/ws/chat/", origin=f"http://{host}", additional_headers=headers, proxy=None
    ) as socket:
        socket.send(json.dumps({"text": QUESTIONS[0].text}))
        while (event := json.loads(socket.recv(60))["event"]) != "done":
            assert event != "error"


def _measure_pss(parent: psutil.Process) -> dict[str, object]:
    """Return the PSS in MB of `parent` and its descendants, in total and by management command."""
    pss_megabytes: dict[str, int] = {}
    for process in [parent, *parent.children(recursive=True)]:
        name = next(
            (argument for argument in process.cmdline() if argument.startswith("run") or argument == "serve"),
            "other",
        )
        pss_megabytes[name] = pss_megabytes.get(name, 0) + round(process.memory_full_info().pss / 1e6)
    return {"PSS MB": sum(pss_megabytes.values()), **pss_megabytes}

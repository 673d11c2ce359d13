"""End-to-end tests of `serve`, with real processes, API clients, embedding model and django-q2 cluster."""

import datetime as dt
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import urlopen

import psutil
import pytest
from django.utils import timezone
from django_q.tasks import async_task

from agent.models import JobRun
from memory.models import Chunk, DiaryLine, Message, Settings, Vector
from memory.utils import locks
from opoo.config import save_config
from tests.conftest import PROJECT_ROOT
from tests.fakes.claude import serialize_request
from tests.fakes.discord import FakeDiscord
from tests.polling import wait_until

HOTEL_MESSAGE = "来月の旅行、宿は2泊・朝食付きで"


@contextmanager
def run_server(**env):
    command = [sys.executable, PROJECT_ROOT / "manage.py", "serve", "--port", "0"]
    with psutil.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.url = re.search(r"http://\S+", server.stdout.readline())[0]
            wait_until(lambda: locks.is_locked("worker") and locks.is_locked("indexer"))
            yield server
        finally:
            if server.poll() is None:
                server.terminate()


def find_child(server, command):
    return next(
        (process for process in filter(is_alive, server.children()) if command in process.cmdline()), None
    )


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_serve_writes_diary_at_22_and_recalls_message_only_in_private_channel(claude):
    utc_offset_hours = (22 - timezone.now().hour + 12) % 24 - 12
    # A time zone in which the current hour is 22.
    environment = {"OPOO_TIME_ZONE": f"Etc/GMT{-utc_offset_hours:+d}", "OPOO_EMBEDDING_MODEL": "granite"}
    # The template database may date from the previous hour, which would make the diary due at start-up.
    Settings.objects.update(installed_at=timezone.now())
    with FakeDiscord() as discord:
        travel = discord.create_channel("travel", visible_to=[discord.owner])
        study = discord.create_channel("study", visible_to=[discord.owner])
        lobby = discord.create_channel("lobby")
        discord.add_user("guest")
        with run_server(**discord.get_environment(), **environment):
            discord.wait_until(lambda: discord.session, timeout=120)
            discord.send_message(discord.owner, travel, HOTEL_MESSAGE)
            wait_until(Message.objects.exists)

            # Backdate the installation to before 22:00, and run the scheduler without waiting for it.
            Settings.objects.update(installed_at=timezone.now() - dt.timedelta(hours=2))
            async_task("agent.jobs.scheduler.run_due_jobs")
            wait_until(JobRun.objects.filter(job="diary", state="done").exists)
            assert HOTEL_MESSAGE in DiaryLine.objects.get().text
            assert not discord.get_bot_messages(travel)
            wait_until(lambda: Vector.objects.count() == Chunk.objects.count())

            def get_request_for_question(channel, question):
                reply_count = len(discord.get_bot_messages(channel))
                discord.send_message(discord.owner, channel, question, mention=True)
                discord.wait_until(lambda: len(discord.get_bot_messages(channel)) > reply_count, timeout=60)
                return serialize_request(claude.requests[-1])

            assert HOTEL_MESSAGE in get_request_for_question(
                study, "Which hotel did I want for next month's trip?"
            )
            assert HOTEL_MESSAGE in get_request_for_question(study, "旅行の宿の件どうなった?")
            assert HOTEL_MESSAGE not in get_request_for_question(lobby, "旅行の宿の件どうなった?")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_serve_leaves_no_process_after_signal(signal_number):
    with run_server() as server:
        wait_until(lambda: len(find_child(server, "runworker").children(recursive=True)) == 3)
        descendants = server.children(recursive=True)
        server.send_signal(signal_number)
        assert server.wait(60) == (-signal_number if signal_number == signal.SIGKILL else 0)
        wait_until(lambda: not any(map(is_alive, descendants)), timeout=10)


def test_serve_prints_registration_url_and_restarts_children_on_exit_or_config_change(run_command):
    with run_server(OPOO_LANGUAGE="") as server:
        assert "password" in urlopen(server.url, timeout=60).read().decode()
        assert "already running" in run_command("serve", "--port", "0").stderr
        for command in ("runweb", "runworker"):
            killed_process = find_child(server, command)
            orphans = killed_process.children(recursive=True)
            killed_process.kill()
            wait_until(lambda: find_child(server, command) not in (None, killed_process))  # noqa: B023
            assert not any(map(is_alive, orphans))
        assert urlopen(server.url, timeout=60).status == 200

        worker = find_child(server, "runworker")
        save_config(language="ja")
        wait_until(lambda: find_child(server, "runworker") not in (None, worker))


def test_serve_prints_one_line_when_port_is_in_use(run_command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_command("serve", "--port", listener.getsockname()[1])
    assert result.returncode == 1
    assert re.fullmatch(r"Port \d+ cannot be used \(.+\); choose another with --port.\n", result.stderr)

"""The `runbot` command, run as a subprocess."""

import os
import signal
import subprocess
import sys

from memory.models import Problem
from tests.conftest import PROJECT_ROOT
from tests.fakes.discord.guild_state import MEMBERS_INTENT


def test_runbot_replies_warns_without_worker_rejects_second_instance_and_exits_on_sigterm(
    discord, claude, run_command
):
    lobby = discord.create_channel("lobby")
    command = [sys.executable, PROJECT_ROOT / "manage.py", "runbot"]
    with subprocess.Popen(
        command, env=os.environ | discord.get_environment(), stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            discord.wait_until(lambda: discord.session, timeout=90)
            discord.send_message(discord.owner, lobby, "a private word", mention=True)
            second_instance = run_command("runbot", **discord.get_environment())
            [reply] = discord.wait_until(lambda: discord.get_bot_messages(lobby))
        finally:
            process.send_signal(signal.SIGTERM)
        log = process.stderr.read()

    assert reply.text == "OK"
    assert process.returncode == 0
    assert "no diary will be written" in log
    assert "private word" not in log
    assert "Traceback" not in log
    assert second_instance.returncode == 1
    assert second_instance.stderr == "opoo's bot is already running for this data directory.\n"


def test_runbot_names_environment_variable_when_token_is_missing(run_command):
    result = run_command("runbot")

    assert result.returncode == 1
    assert "DISCORD_BOT_TOKEN" in result.stderr


def test_runbot_prints_and_stores_problem_when_token_is_invalid(discord, run_command):
    result = run_command("runbot", **discord.get_environment() | {"DISCORD_BOT_TOKEN": "wrong"})

    problem = Problem.objects.get(message="Discord refused the bot's token.")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1] == str(problem)


def test_runbot_names_intent_and_fix_when_intent_is_missing(discord, run_command):
    discord.privileged_intents = MEMBERS_INTENT
    result = run_command("runbot", **discord.get_environment())

    assert result.returncode == 1
    assert "lacks: Message Content Intent. Switch that on at https://" in result.stderr


def test_runbot_reports_unreachable_discord_when_first_handshake_fails(discord, run_command):
    discord.injected_errors["GET", "^gateway"] = 503
    result = run_command("runbot", **discord.get_environment())

    assert result.returncode == 1
    assert "AttributeError" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("Discord cannot be reached.")

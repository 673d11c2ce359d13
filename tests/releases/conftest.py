"""The data directory of release 0.1.0, as released and after the start-up migration."""

import datetime as dt
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
import time_machine
from django.db import connections

from opoo.config import ENVIRONMENT_VARIABLES
from tests.agent.discord.conftest import bot, stopped_bot  # noqa: F401
from tests.conftest import PROJECT_ROOT
from tests.fakes.discord import FakeDiscord
from tests.releases import interfaces

ARCHIVE_PATH = Path(__file__).parent / "0.1.0-data.tar.xz"

with tarfile.open(ARCHIVE_PATH) as archive:
    EXPECTED = json.load(archive.extractfile("expected.json"))
NOW = dt.datetime.fromisoformat(EXPECTED["now"])


def set_subprocess_time(directory, moment):
    temporary_path = directory / "clock-offset.new"
    temporary_path.write_text(str(moment.timestamp() - time.time()))
    temporary_path.replace(directory / "clock-offset")


def start_command(directory, *arguments, **variables):
    """Start a command at NOW in a new process group, configured by the archive's config.json."""
    set_subprocess_time(directory, NOW)
    inherited = {
        name: value for name, value in os.environ.items() if name not in ENVIRONMENT_VARIABLES.values()
    }
    paths = {
        "HOME": str(directory),
        "OPOO_HOME": str(directory / "home"),
        "CLOCK_OFFSET_PATH": str(directory / "clock-offset"),
    }
    command = [sys.executable, "-m", "tests.releases.manage_with_clock", *arguments]
    return subprocess.Popen(
        command, cwd=PROJECT_ROOT, env=inherited | paths | variables, start_new_session=True
    )


def install_directory(source_directory, data_directory):
    """Replace this test's data directory `home`, and put `export/` and `sources/` beside it."""
    connections.close_all()
    shutil.rmtree(data_directory)
    shutil.copytree(source_directory, data_directory.parent, dirs_exist_ok=True)
    return data_directory


@pytest.fixture(scope="session")
def released_template(tmp_path_factory):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory := tmp_path_factory.mktemp("released"), filter="data")
    return directory


@pytest.fixture(scope="session")
def upgraded_template(released_template, tmp_path_factory):
    directory = shutil.copytree(released_template, tmp_path_factory.mktemp("upgraded"), dirs_exist_ok=True)
    with start_command(directory, "status") as process:
        assert process.wait() == 0
    return directory


@pytest.fixture
def release_environment(monkeypatch, tmp_path):
    """Set the clock to NOW, and resolve the stored export directory `~/export` inside `tmp_path`."""
    monkeypatch.setenv("HOME", str(tmp_path))
    with time_machine.travel(NOW.timestamp()):
        yield


@pytest.fixture
def released_data_directory(released_template, data_directory, release_environment):
    return install_directory(released_template, data_directory)


@pytest.fixture
def upgraded_data_directory(upgraded_template, data_directory, release_environment):
    return install_directory(upgraded_template, data_directory)


@pytest.fixture
def discord(upgraded_data_directory):
    """The Discord server as the release left it. `bot` connects to this one."""
    with FakeDiscord(clock=lambda: interfaces.GUILD_CREATED_AT) as fake:
        interfaces.populate_guild(fake)
        interfaces.load_discord_messages(fake, EXPECTED["discord_messages"])
        yield fake

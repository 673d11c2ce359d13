"""Every test gets its own data directory, with a real SQLite file that subprocesses can share."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import django
import pytest
import time_machine
from asgiref.sync import sync_to_async
from django.db import connection, connections
from django.utils import timezone
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from opoo.config import ENVIRONMENT_VARIABLES
from tests.fakes.claude import FakeClaude

PROJECT_ROOT = Path(__file__).parent.parent

for variable in ENVIRONMENT_VARIABLES.values():
    os.environ.pop(variable, None)
TEMPLATE_DIRECTORY = tempfile.TemporaryDirectory(prefix="opoo-")
os.environ |= {
    "DJANGO_SETTINGS_MODULE": "opoo.settings",
    "OPOO_HOME": TEMPLATE_DIRECTORY.name,
    "OPOO_TIME_ZONE": "Asia/Tokyo",
    "OPOO_LANGUAGE": "en",
    "OPOO_EMBEDDING_MODEL": "none",
    "NO_PROXY": "127.0.0.1,localhost",
}
django.setup()

from memory.models import Settings  # noqa: E402
from memory.storage.migrate import prepare_database  # noqa: E402
from tests.scenario import Scenario, parse_local_time  # noqa: E402

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def template_directory(django_db_blocker):
    with django_db_blocker.unblock():
        prepare_database()
        connections.close_all()
        yield Path(TEMPLATE_DIRECTORY.name)


@pytest.fixture(autouse=True)
def data_directory(template_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(template_directory, tmp_path / "home")
    monkeypatch.setenv("OPOO_HOME", str(directory))
    monkeypatch.setitem(connection.settings_dict, "NAME", directory / "opoo.sqlite3")
    yield directory
    connections.close_all()
    asyncio.run(sync_to_async(connections.close_all)())


@pytest.fixture
def scenario():
    return Scenario()


@pytest.fixture
def claude(monkeypatch):
    with FakeClaude() as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake
    assert not fake.validation_errors


@pytest.fixture
def set_time():
    """Return a function that sets the running clock to a local time. opoo counts as installed on 2027-01-01."""
    with time_machine.travel(parse_local_time("2027-01-01 09:00").timestamp()) as traveller:
        Settings.objects.update(installed_at=timezone.now())
        yield lambda timestamp: traveller.move_to(parse_local_time(timestamp).timestamp())


@pytest.fixture
def run_command():
    """Return a function that runs a management command in a subprocess."""

    def run(*args, **env):
        command = [sys.executable, PROJECT_ROOT / "manage.py", *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=300)

    return run

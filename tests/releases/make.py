"""Write this release's fixtures: `python -m tests.releases.make`. Existing files are never overwritten.

VERSION-data.tar.xz holds `home/` (the data directory), `export/`, `sources/` and `expected.json`.
VERSION.sqlite3.xz and VERSION.json hold a backup of its database and that backup's main values.
"""

import json
import lzma
import os
import tarfile
import tempfile
import tomllib
from pathlib import Path

import django

from opoo.config import ENVIRONMENT_VARIABLES, get_data_directory, save_config

RELEASES_DIRECTORY = Path(__file__).parent


def snapshot_data():
    """Return the main stored values by model. A later release may rename the fields, but not change the values."""
    from agent.models import Routine
    from memory.models import Conversation, DiaryLine, DreamingCandidate, Memory, Message, Settings, Tombstone

    fields = {
        Message: (
            "key",
            "text",
            "sent_at",
            "author__key",
            "author__role",
            "conversation__key",
            "parent_message__key",
        ),
        Conversation: ("key", "name", "reader_ids"),
        DiaryLine: ("entry__day", "text", "audience__key", "messages__key"),
        Memory: ("text", "kind", "applies_from", "audience__key", "replaced_by__text", "evidence__quote"),
        DreamingCandidate: ("text", "status"),
        Tombstone: ("digest",),
        Routine: ("name", "prompt", "cron", "paused_on_import"),
        Settings: ("persona", "rules"),
    }
    rows = {
        model.__name__: model.objects.order_by("pk").values_list(*names) for model, names in fields.items()
    }
    return {name: [" | ".join(map(str, row)) for row in model_rows] for name, model_rows in rows.items()}


def configure_django(directory):
    for variable in ENVIRONMENT_VARIABLES.values():
        os.environ.pop(variable, None)
    os.environ |= {
        "DJANGO_SETTINGS_MODULE": "opoo.settings",
        "HOME": str(directory),  # The stored export directory is `~/export`.
        "OPOO_HOME": str(directory / "home"),
        "NO_PROXY": "127.0.0.1,localhost",
    }
    get_data_directory().mkdir()
    save_config(time_zone="Asia/Tokyo", language="en", embedding_model="none", secret_key="fictional-key")
    django.setup()


def filter_archive_member(member):
    """Omit the checkpointed WAL files, and this machine's user and group names."""
    if member.name.endswith(("-wal", "-shm")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_fixtures(directory):
    # These modules import models, which requires django.setup().
    from django.db import connection

    from memory.storage import backups
    from tests.releases.scenario import run_scenario

    version = tomllib.loads((RELEASES_DIRECTORY.parent.parent / "pyproject.toml").read_text())["project"][
        "version"
    ]
    expected = run_scenario(directory)
    (directory / "expected.json").write_text(json.dumps(expected, ensure_ascii=False, indent=1))
    with connection.cursor() as cursor:
        is_busy, *_page_counts = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    assert not is_busy, "another connection blocked the WAL checkpoint"
    if not (archive_path := RELEASES_DIRECTORY / f"{version}-data.tar.xz").exists():
        with tarfile.open(archive_path, "w:xz") as archive:
            for name in ("home", "export", "sources", "expected.json"):
                archive.add(directory / name, name, filter=filter_archive_member)
    if not (database_path := RELEASES_DIRECTORY / f"{version}.sqlite3.xz").exists():
        backups.create_backup(backup_path := directory / "release.sqlite3")
        database_path.write_bytes(lzma.compress(backup_path.read_bytes()))
        (RELEASES_DIRECTORY / f"{version}.json").write_text(
            json.dumps(snapshot_data(), ensure_ascii=False, indent=1) + "\n"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="opoo-release-", dir="/tmp") as temporary_directory:
        configure_django(Path(temporary_directory))
        write_fixtures(Path(temporary_directory))

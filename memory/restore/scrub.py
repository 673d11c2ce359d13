"""Removes from the backups what has been forgotten since they were made."""

import sqlite3
from dataclasses import dataclass, field
from pathlib import Path

from django.utils.translation import gettext as _

from memory.models import Tombstone
from memory.restore.tombstone_replay import read_tombstones, replay_tombstones, select_newer_tombstones
from memory.storage import backups
from memory.utils.errors import ApplicationError
from memory.utils.files import get_wal_path


@dataclass
class ScrubResult:
    rewritten_paths: list[Path] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)  # the reason for each backup that is unchanged

    def format_summary(self) -> str:
        if not self.failures:
            return _("What was forgotten is removed from the backups. Backups rewritten: %(count)d.") % {
                "count": len(self.rewritten_paths)
            }
        heading = _("These backups could not be rewritten, and may still hold it. Try again, or delete them:")
        return "\n".join([heading, *(f"{path}: {reason}" for path, reason in self.failures.items())])


def scrub_backups() -> ScrubResult:
    """Apply the database's tombstones to every backup that lacks some. A failure skips only that backup."""
    tombstones = list(Tombstone.objects.all())
    result = ScrubResult()
    for path in backups.list_backups():
        try:
            if _scrub_backup(path, tombstones):
                result.rewritten_paths.append(path)
        except (ApplicationError, sqlite3.DatabaseError) as error:
            if path.exists():  # the nightly rotation can delete it meanwhile
                result.failures[path] = str(error)
    return result


def _scrub_backup(path: Path, tombstones: list[Tombstone]) -> bool:
    """Return True if `path` had to be rewritten."""
    with backups.open_read_only(path) as database:
        newer_tombstones = select_newer_tombstones(tombstones, read_tombstones(database))
    if not newer_tombstones and not get_wal_path(path).exists():
        return False
    backups.rewrite_backup(
        path, lambda: replay_tombstones(select_newer_tombstones(tombstones, Tombstone.objects.all()))
    )
    return True

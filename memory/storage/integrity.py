"""Detects messages, diary lines and memories that are missing although opoo did not delete them.

`sqlite_sequence` counts the rows ever inserted and `DeletionCounter` those that opoo deleted, so the difference
must exist. The last counts are saved outside the database, to detect a replaced database file too.
"""

import json
from typing import NamedTuple

from django.db import connection
from django.utils.translation import gettext as _

from memory.health import ProblemKey, clear_problem, report_problem
from memory.models import Problem
from memory.models.integrity import MONITORED_MODELS
from memory.utils import locks
from memory.utils.paths import get_backup_directory, get_row_counts_path
from opoo.atomic import write_atomically

LOCK_NAME = "tally"

# One statement, so that all three counts come from one snapshot.
_COUNT_SQL = """
    SELECT inserted, inserted - (SELECT count(*) FROM {table})
        - coalesce((SELECT total FROM memory_deletions WHERE name = %s), 0)
    FROM (SELECT coalesce((SELECT seq FROM sqlite_sequence WHERE name = %s), 0) AS inserted)
"""


class _Checkpoint(NamedTuple):
    """The saved state. Both dictionaries are keyed by table name."""

    counts: dict[str, list[int]]  # rows ever inserted, and those of them that are unaccounted for
    lost: dict[str, int]  # accumulates until the owner restores a backup or accepts the loss


def get_loss_problem() -> Problem | None:
    """Return an unsaved `Problem` if rows are lost. Writes nothing."""
    with locks.acquire_lock(LOCK_NAME):
        return _build_problem(_advance_checkpoint(_load_checkpoint()).lost)


def check_row_counts() -> bool:
    """Save the current counts, and report or clear the data loss problem. Return True if no row is lost."""
    if problem := _build_problem(count_lost_rows()):
        report_problem(problem.key, problem.message, problem.fix)
    else:
        clear_problem(ProblemKey.DATA_LOSS)
    return problem is None


def count_lost_rows() -> dict[str, int]:
    """Save the current counts and return the number of lost rows by table.

    It uses raw SQL, so it also works before a migration.
    """
    with locks.acquire_lock(LOCK_NAME):
        previous = _load_checkpoint()
        current = _advance_checkpoint(previous)
        if current != previous:
            _save_checkpoint(current)
        return current.lost


def save_row_counts() -> None:
    """Save the current counts without comparing them, as after a migration. Earlier losses are retained."""
    with locks.acquire_lock(LOCK_NAME):
        _save_checkpoint(_Checkpoint(_query_counts(), _load_checkpoint().lost))


def accept_losses() -> None:
    """Delete the saved counts, so that the current database becomes the baseline."""
    with locks.acquire_lock(LOCK_NAME):
        get_row_counts_path().unlink(missing_ok=True)


def _advance_checkpoint(previous: _Checkpoint) -> _Checkpoint:
    """Return the current counts, with the rows lost since `previous` added to its losses."""
    counts = _query_counts()
    lost = dict(previous.lost)
    for table, (previous_inserted, previous_missing) in previous.counts.items():
        inserted, missing = counts[table]
        # `inserted` decreases when the file is replaced with an older one.
        if lost_count := max(previous_inserted - inserted, 0) + max(missing - previous_missing, 0):
            lost[table] = lost.get(table, 0) + lost_count
    return _Checkpoint(counts, lost)


def _build_problem(lost: dict[str, int]) -> Problem | None:
    if not lost:
        return None
    labels = {model._meta.db_table: model._meta.verbose_name_plural for model in MONITORED_MODELS}
    summary = ", ".join(f"{labels[table]}: {count}" for table, count in lost.items())
    message = _("Stored data has shrunk, and nothing was forgotten (%(what)s). No backup will be deleted.")
    fix = _(
        "Stop opoo and run `opoo restore` on a file in %(directory)s, or run `opoo backup --accept-loss`."
    )
    return Problem(
        key=ProblemKey.DATA_LOSS,
        message=message % {"what": summary},
        fix=fix % {"directory": get_backup_directory()},
    )


def _query_counts() -> dict[str, list[int]]:
    tables = [model._meta.db_table for model in MONITORED_MODELS]
    with connection.cursor() as cursor:
        return {
            table: list(cursor.execute(_COUNT_SQL.format(table=table), [table, table]).fetchone())
            for table in tables
        }


def _load_checkpoint() -> _Checkpoint:
    try:
        document = dict(json.loads(get_row_counts_path().read_bytes()))
    except (FileNotFoundError, ValueError):
        document = {}
    return _Checkpoint(document.get("figures", {}), document.get("lost", {}))


def _save_checkpoint(checkpoint: _Checkpoint) -> None:
    with write_atomically(get_row_counts_path()) as temporary_path:
        temporary_path.write_text(json.dumps({"figures": checkpoint.counts, "lost": checkpoint.lost}))

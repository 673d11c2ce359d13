"""Empties the write-ahead log, which keeps earlier versions of pages until they are overwritten."""

from contextlib import closing

from django.db import OperationalError, connection

# Writers are blocked for as long as the checkpoint waits for a reader.
CHECKPOINT_TIMEOUT_MS = 10_000


def truncate_wal() -> bool:
    """Checkpoint and truncate the WAL. Return False if a reader or an I/O error prevents that."""
    try:
        with closing(connection.copy()) as database, database.cursor() as cursor:
            cursor.execute(f"PRAGMA busy_timeout={CHECKPOINT_TIMEOUT_MS}")
            is_busy, *_page_counts = cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            return not is_busy
    except OperationalError:
        return False

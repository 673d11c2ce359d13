"""Atomic file replacement. It is below `opoo.config`, which needs it too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp

TEMPORARY_FILE_PREFIX = ".opoo-draft-"


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield an empty temporary file with mode 0600, and rename it to `target` unless the block raises."""
    descriptor, temporary_name = mkstemp(dir=target.parent, prefix=TEMPORARY_FILE_PREFIX)
    os.close(descriptor)
    try:
        yield Path(temporary_name)
        Path(temporary_name).replace(target)
    finally:
        # SQLite creates these beside a database file.
        for suffix in ("", "-wal", "-shm", "-journal"):
            Path(temporary_name + suffix).unlink(missing_ok=True)

"""Temporary directories. They hold private text and possibly tokens, so they are inside the data directory."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from memory.utils import locks
from opoo.config import get_data_directory

TEMPORARY_DIRECTORY_PREFIX = ".opoo-scratch-"


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a new directory. The caller must hold the lock "ingest", or the directory counts as stale."""
    with TemporaryDirectory(prefix=TEMPORARY_DIRECTORY_PREFIX, dir=get_data_directory()) as name:
        yield Path(name).resolve()


def delete_stale_directories() -> None:
    """Delete the temporary directories that a killed process left."""
    # Listed before the lock is checked, so that the directory of an import that starts meanwhile is not deleted.
    directories = list(get_data_directory().glob(f"{TEMPORARY_DIRECTORY_PREFIX}*"))
    if directories and not locks.is_locked("ingest"):
        for directory in directories:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def copy_database_temporarily(database_path: Path) -> Iterator[Path]:
    """Yield a temporary copy of a SQLite file, with its WAL, which may hold the latest commits."""
    with create_temporary_directory() as directory:
        copy_path = shutil.copyfile(database_path, directory / "copy.sqlite3")
        if get_wal_path(database_path).exists():
            shutil.copyfile(get_wal_path(database_path), get_wal_path(copy_path))
        yield copy_path


def get_wal_path(database_path: Path) -> Path:
    return database_path.with_name(f"{database_path.name}-wal")

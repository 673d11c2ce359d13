"""Named file locks in the data directory. The kernel releases a lock when its process exits or is killed."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from django.utils.translation import gettext as _

from memory.utils.errors import ApplicationError
from memory.utils.paths import get_lock_directory

MAX_ATTEMPTS = 5
RETRY_DELAY_SECONDS = 0.02


class LockHeldError(ApplicationError):
    """Another process or thread holds the lock."""


@contextmanager
def acquire_lock(name: str) -> Iterator[None]:
    """Hold the lock `name`, blocking until it is available."""
    with _open_lock_file(name) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def acquire_lock_nowait(name: str) -> Iterator[None]:
    """Hold the lock `name`, or raise LockHeldError.

    The long-running processes hold the locks "serve", "bot", "worker" and "indexer" until they exit.
    """
    with _open_lock_file(name) as file:
        # Retry, because `is_locked` briefly holds a shared lock.
        for _attempt in range(MAX_ATTEMPTS):
            if _try_lock(file, fcntl.LOCK_EX):
                break
            time.sleep(RETRY_DELAY_SECONDS)
        else:
            raise LockHeldError(
                _("opoo's %(name)s is already running for this data directory.") % {"name": name}
            )
        yield


def is_locked(name: str) -> bool:
    with _open_lock_file(name) as file:
        return not _try_lock(file, fcntl.LOCK_SH)


def _open_lock_file(name: str) -> IO[str]:
    directory = get_lock_directory()
    directory.mkdir(exist_ok=True)
    return (directory / name).open("a")


def _try_lock(file: IO[str], operation: int) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

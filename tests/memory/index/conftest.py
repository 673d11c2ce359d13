import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from memory.embedding import protocol, worker_process
from memory.index.model_files import ensure_model, get_current_model
from memory.utils.paths import get_indexer_socket_path
from tests.conftest import PROJECT_ROOT
from tests.polling import wait_until


@pytest.fixture
def granite_model(monkeypatch):
    monkeypatch.setenv("OPOO_EMBEDDING_MODEL", "granite")
    model = ensure_model()
    assert model, "granite could not be downloaded"
    return model


@pytest.fixture
def start_command():
    """Return a function that starts a management command. It and its children are killed after the test."""
    processes = []

    def start_process(*args, **popen_options):
        processes.append(psutil.Popen([sys.executable, PROJECT_ROOT / "manage.py", *args], **popen_options))
        return processes[-1]

    yield start_process
    for process in processes:
        with process, suppress(psutil.NoSuchProcess):
            for member in [*process.children(), process]:
                member.kill()


@pytest.fixture
def start_indexer(start_command):
    """Return a function that starts `runindexer` and waits until its worker answers."""

    def start_process():
        indexer = start_command("runindexer", stderr=subprocess.PIPE, text=True)
        wait_until(_is_indexer_answering)
        return indexer

    return start_process


def _is_indexer_answering():
    with suppress(OSError):
        protocol.request_embeddings(get_indexer_socket_path(get_current_model().key), ["ping"], timeout=60)
        return True
    return False


def find_worker(parent):
    """Return the embedding worker among the children of the psutil process `parent`, or None."""
    return next((child for child in parent.children() if worker_process.__name__ in child.cmdline()), None)

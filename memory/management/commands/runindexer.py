"""The indexer: it embeds new chunks, and shares its embedding worker with the other processes."""

import logging
import os
import socket
import sys
import time
from typing import Any

from django.utils.translation import gettext as _

from memory.embedding import protocol
from memory.embedding.worker_process import WorkerProcess
from memory.index.embedding_queue import (
    CORE_COUNT,
    POLL_INTERVAL_SECONDS,
    EmbeddingQueue,
    open_embedding_queue,
)
from memory.index.model_files import ModelFile, ensure_model, get_current_model
from memory.index.vectors import delete_other_spaces
from memory.management.base import DataCommand
from memory.utils import locks
from memory.utils.errors import ApplicationError
from memory.utils.paths import get_indexer_socket_path

logger = logging.getLogger(__name__)

# One core is left for replies. The limit is 3 because each thread allocates its own context.
THREAD_COUNT = min(max(1, CORE_COUNT - 1), 3)
# The backlog yields the CPU to queries. Only Linux has a priority per thread.
BACKLOG_NICENESS = 5 if sys.platform == "linux" else 0
# A worker that needs longer for one batch counts as hung.
BATCH_TIMEOUT_SECONDS = 300
MODEL_POLL_INTERVAL_SECONDS = 5


class Command(DataCommand):
    help = "Embed new text as it arrives, and other processes' queries. `serve` runs this."

    def handle(self, *args: Any, **options: Any) -> None:
        with locks.acquire_lock_nowait("indexer"):
            ensure_model()
            invalid_model = None
            while True:
                if (model := get_current_model()) and model != invalid_model:
                    _run_indexer(model)
                    invalid_model = model
                time.sleep(MODEL_POLL_INTERVAL_SECONDS)


def _run_indexer(model: ModelFile) -> None:
    """Embed chunks indefinitely. Return only if `model` is invalid.

    If the worker crashes or hangs, raise an exception: the command exits, and `serve` restarts it.
    """
    listener = _create_shared_listener(model)
    with WorkerProcess(
        model.path, THREAD_COUNT, niceness=BACKLOG_NICENESS, shared_listener=listener
    ) as worker:
        if not (queue := open_embedding_queue(model, worker, BATCH_TIMEOUT_SECONDS)):
            return
        os.nice(BACKLOG_NICENESS)
        _drain_queue(queue)
        delete_other_spaces(queue.space)
        while (exit_code := worker.process.poll()) is None:
            _drain_queue(queue)
            time.sleep(POLL_INTERVAL_SECONDS)
    raise ApplicationError(_("The embedding worker exited with code %(code)d.") % {"code": exit_code})


def _drain_queue(queue: EmbeddingQueue) -> None:
    for _chunk_count in queue.embed_batches():
        pass


def _create_shared_listener(model: ModelFile) -> socket.socket | None:
    """Listen in the data directory. Return None if that fails, as when its path is too long for a socket."""
    try:
        return protocol.create_listener(get_indexer_socket_path(model.key))
    except OSError as error:
        logger.warning(
            _("Each process will load the embedding model for itself (%(error)s)."), {"error": error}
        )
        return None

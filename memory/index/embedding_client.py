"""Embed queries and other small requests, for which a caller is waiting.

Requests go to the indexer's worker if it is listening, so that `serve` loads the model only once.
Otherwise this process starts a local worker.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from django.utils.translation import gettext as _

from memory.embedding import protocol
from memory.embedding.types import Vectors
from memory.embedding.worker_process import WorkerProcess
from memory.health import ProblemKey, clear_problem, report_problem
from memory.index.model_files import ModelFile, get_current_model
from memory.utils import locks
from memory.utils.paths import get_indexer_socket_path

# In seconds, for callers that do not delay a reply.
EMBEDDING_TIMEOUT = 60.0
# A local worker is replaced when its requests have failed for this long.
MAX_FAILURE_SECONDS = 30.0


class _LocalEmbedder:
    """Manages this process's worker, which is started on demand."""

    def __init__(self) -> None:
        self.worker: WorkerProcess | None = None
        self._model: ModelFile | None = None
        self._unanswered_since: float | None = None
        self._lock = threading.RLock()

    def ensure_worker(self, model: ModelFile) -> WorkerProcess:
        """Return a worker for `model`, replacing one that has crashed, hangs or runs another model."""
        with self._lock:
            if self.worker and (self._is_unresponsive() or self._model != model or self.worker.has_crashed):
                self.stop_worker()
            if not self.worker:
                self.worker = WorkerProcess(model.path)
                self._model = model
            return self.worker

    def embed(self, model: ModelFile, texts: Sequence[str], timeout: float) -> Vectors:
        worker = self.ensure_worker(model)
        self._unanswered_since = self._unanswered_since or time.monotonic()
        vectors = worker.embed(texts, timeout)
        self._unanswered_since = None
        return vectors

    def stop_worker(self) -> None:
        with self._lock:
            if self.worker:
                self.worker.stop()
            self.worker = None
            self._unanswered_since = None

    def _is_unresponsive(self) -> bool:
        since = self._unanswered_since
        return since is not None and time.monotonic() - since > MAX_FAILURE_SECONDS


local_embedder = _LocalEmbedder()


def is_indexer_expected() -> bool:
    """Return True if the indexer is running, or if `serve` is and will start it."""
    return locks.is_locked("serve") or locks.is_locked("indexer")


def warm_up_embedder() -> None:
    """Start a local worker without waiting for it, unless the indexer is expected. Call this at startup."""
    if (model := get_current_model()) and not is_indexer_expected():
        local_embedder.ensure_worker(model)


def embed_texts(texts: Sequence[str]) -> Vectors | None:
    """Return one unit vector per text, or None if `texts` is empty, there is no model or the request fails."""
    model = get_current_model()
    if not model or not texts:
        return None
    documents = [model.document_prefix + text for text in texts]
    wait_for_vectors = start_embedding(model, documents, EMBEDDING_TIMEOUT)
    return wait_for_vectors()


def start_embedding(model: ModelFile, texts: Sequence[str], timeout: float) -> Callable[[], Vectors | None]:
    """Send a request from another thread, and return a function that waits for its vectors.

    If the request fails or exceeds `timeout` seconds, that function reports a problem and returns None.
    """
    executor = ThreadPoolExecutor(1)
    future = executor.submit(request_vectors, model, texts, timeout)
    executor.shutdown(wait=False)
    return partial(_wait_for_vectors, future)


def _wait_for_vectors(future: Future[Vectors]) -> Vectors | None:
    try:
        vectors = future.result()
    except OSError:
        report_problem(
            ProblemKey.EMBEDDER,
            _("The embedding model did not answer in time, so the last search was by keyword only."),
            _("If this lasts, restart opoo, or set OPOO_EMBEDDING_MODEL to the lighter granite."),
        )
        return None
    clear_problem(ProblemKey.EMBEDDER)
    return vectors


def request_vectors(model: ModelFile, texts: Sequence[str], timeout: float) -> Vectors:
    """Embed `texts` in the indexer's worker, or else in the local one. Raise OSError on failure."""
    try:
        vectors = protocol.request_embeddings(get_indexer_socket_path(model.key), texts, timeout)
    except (TimeoutError, BlockingIOError):  # The indexer's worker is listening, but busy or hung.
        raise
    except OSError:  # It is not listening.
        return local_embedder.embed(model, texts, timeout)
    local_embedder.stop_worker()
    return vectors

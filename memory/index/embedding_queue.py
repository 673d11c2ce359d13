"""Embed the chunks that have no vector. Progress is stored in the database, so any process can resume."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from django.db import DatabaseError, connection, transaction
from django.db.models import Max
from django.utils.translation import gettext as _
from tqdm import tqdm

from memory.embedding.calibration_texts import CALIBRATION_TEXTS
from memory.embedding.protocol import EmbedFunction
from memory.embedding.types import Vectors
from memory.embedding.worker_process import WorkerProcess
from memory.health import ProblemKey, report_problem
from memory.index import embedding_client, vectors
from memory.index.model_files import ModelFile, get_current_model
from memory.models import Chunk, VectorSpace
from memory.utils import locks

CORE_COUNT = min(os.cpu_count() or 1, 8)
POLL_INTERVAL_SECONDS = 1
# Sets the size of a batch. A new message waits for at most one batch.
BATCH_CHARACTERS_PER_THREAD = 2000
# The fixed cost of embedding a chunk, expressed in characters.
CHUNK_OVERHEAD_CHARACTERS = 5


def embed_backlog(show_progress: bool = False) -> VectorSpace | None:
    """Embed every pending chunk on all cores, in a new worker, with a progress bar if `show_progress`.

    Return the model's vector space, or None if there is no usable model.
    """
    if not (model := get_current_model()):
        return None
    with WorkerProcess(model.path, CORE_COUNT) as worker:
        if not (queue := open_embedding_queue(model, worker)):
            return None
        queue.enqueue_new_chunks()
        total = len(queue.pending_chunks)
        with tqdm(
            desc=_("Embedding"), total=total, unit="", delay=1, disable=not show_progress
        ) as progress_bar:
            for chunk_count in queue.embed_batches():
                progress_bar.update(chunk_count)
    return queue.space


def open_embedding_queue(
    model: ModelFile, worker: WorkerProcess, timeout: float | None = None
) -> "EmbeddingQueue | None":
    """Return a queue that uses `worker`. If the worker rejects `model`, report a problem and return None."""
    if worker.wait_until_loaded():
        return EmbeddingQueue(model, partial(worker.embed, timeout=timeout), worker.thread_count)
    report_problem(
        ProblemKey.EMBEDDING_MODEL,
        _("%(path)s is not an embedding model that llama.cpp can run, so search is by keyword only.")
        % {"path": model.path},
        _("Set OPOO_EMBEDDING_MODEL to embeddinggemma, granite or the path of a GGUF file."),
    )
    return None


def embed_pending_chunks() -> Iterator[int]:
    """Embed pending chunks in the local worker, yielding each batch's size, unless the indexer is expected."""
    if embedding_client.is_indexer_expected() or not (model := get_current_model()):
        return
    embed = partial(embedding_client.request_vectors, model, timeout=embedding_client.EMBEDDING_TIMEOUT)
    with suppress(OSError):  # The next search reports an unresponsive worker.
        yield from EmbeddingQueue(model, embed, thread_count=1).embed_batches()


@contextmanager
def embed_in_background() -> Iterator[None]:
    """Embed new chunks in a thread while the block runs. `runbot` and `mcp` need this without `serve`."""
    stop_event = threading.Event()

    def poll_for_chunks() -> None:
        processed_chunk_id = 0
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            with suppress(DatabaseError):
                max_chunk_id = _get_max_chunk_id()
                if max_chunk_id != processed_chunk_id:
                    for _chunk_count in embed_pending_chunks():
                        if stop_event.is_set():
                            break
                    processed_chunk_id = max_chunk_id
        connection.close()

    embedding_client.warm_up_embedder()
    threading.Thread(target=poll_for_chunks, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()


def _get_max_chunk_id() -> int:
    return Chunk.objects.aggregate(id=Max("pk"))["id"] or 0


class EmbeddingQueue:
    """The chunks that have no vector from `model`. They are embedded newest first."""

    def __init__(self, model: ModelFile, embed: EmbedFunction, thread_count: int) -> None:
        self.model = model
        self.embed = embed
        self.thread_count = thread_count
        self.space = VectorSpace.objects.filter(key=model.key).first() or self._create_space()
        self.pending_chunks: list[tuple[int, int]] = []  # A stack of (id, length), with the newest on top.
        self._max_enqueued_id = 0

    def enqueue_new_chunks(self) -> None:
        """Put the chunks that were created since the last call at the front of the queue."""
        max_chunk_id = _get_max_chunk_id()
        if max_chunk_id > self._max_enqueued_id:
            new_chunks = Chunk.objects.filter(pk__gt=self._max_enqueued_id, pk__lte=max_chunk_id)
            missing_chunks = new_chunks.exclude(vectors__space=self.space)
            self.pending_chunks += missing_chunks.order_by("timestamp").values_list("pk", "length")
        self._max_enqueued_id = max_chunk_id

    def embed_batches(self) -> Iterator[int]:
        """Embed until the queue is empty, yielding the number of chunks in each batch."""
        self.enqueue_new_chunks()
        while self.pending_chunks:
            chunk_ids = self._pop_batch()
            # `ingest` and the indexer may run concurrently; the lock keeps them from embedding a chunk twice.
            with locks.acquire_lock("embedding"):
                self._embed_chunks(chunk_ids)
            yield len(chunk_ids)
            self.enqueue_new_chunks()

    def _pop_batch(self) -> list[int]:
        chunk_ids = []
        remaining_characters = BATCH_CHARACTERS_PER_THREAD * self.thread_count
        while self.pending_chunks and remaining_characters > 0:
            chunk_id, length = self.pending_chunks.pop()
            chunk_ids.append(chunk_id)
            remaining_characters -= length + CHUNK_OVERHEAD_CHARACTERS
        return chunk_ids

    def _embed_chunks(self, chunk_ids: list[int]) -> None:
        """Store a vector for each chunk that still lacks one, reusing the vectors of identical text."""
        missing_chunks = Chunk.objects.filter(pk__in=chunk_ids).exclude(vectors__space=self.space)
        fields = ("pk", "digest", "start", "length", "message__text", "line__text", "memory__text")
        digest_by_chunk_id = {}
        text_by_digest = {}
        for chunk_id, digest, start, length, *item_texts in missing_chunks.values_list(*fields):
            item_text = next(filter(None, item_texts), "")
            digest_by_chunk_id[chunk_id] = digest
            text_by_digest[digest] = item_text[start : start + length]
        vector_by_digest = vectors.get_vectors_by_digest(self.space, text_by_digest)
        vector_by_digest |= self._embed_in_parallel(
            {digest: text for digest, text in text_by_digest.items() if digest not in vector_by_digest}
        )
        rows = ((chunk_id, vector_by_digest[digest]) for chunk_id, digest in digest_by_chunk_id.items())
        with transaction.atomic():
            vectors.store_vectors(self.space, rows)

    def _embed_in_parallel(self, text_by_digest: dict[int, str]) -> dict[int, Vectors]:
        """Return centered vectors by digest. The texts are split into one shard of similar size per thread."""

        def embed_shard(digests: list[int]) -> dict[int, Vectors]:
            raw_vectors = self.embed(
                [self.model.document_prefix + text_by_digest[digest] for digest in digests]
            )
            return dict(zip(digests, vectors.center_vectors(raw_vectors, self.space), strict=True))

        sorted_digests = sorted(text_by_digest, key=lambda digest: len(text_by_digest[digest]))
        shards = [sorted_digests[offset :: self.thread_count] for offset in range(self.thread_count)]
        vector_by_digest: dict[int, Vectors] = {}
        with ThreadPoolExecutor(self.thread_count) as executor:
            for shard_vectors in executor.map(embed_shard, filter(None, shards)):
                vector_by_digest |= shard_vectors
        return vector_by_digest

    def _create_space(self) -> VectorSpace:
        centroid = self.embed([self.model.document_prefix + text for text in CALIBRATION_TEXTS]).mean(axis=0)
        defaults = {"name": self.model.name, "centroid": centroid.tobytes()}
        space, _created = VectorSpace.objects.get_or_create(key=self.model.key, defaults=defaults)
        return space

"""Measure the speed of keyword indexing and of embedding."""

import time

from django.db import connection
from llama_cpp import Llama

from benchmarks.datasets import (
    DEFAULT_MESSAGE_COUNT,
    Datasets,
    create_temporary_directory,
    run_command,
    switch_data_directory,
    write_jsonl,
)
from memory.embedding.worker_process import WorkerProcess
from memory.index.embedding_queue import CORE_COUNT, open_embedding_queue
from memory.index.model_files import ModelFile, ensure_model
from memory.models import Message

EMBEDDING_MESSAGE_COUNT = 4000


def measure_keyword_indexing(
    datasets: Datasets, message_count: int = DEFAULT_MESSAGE_COUNT
) -> dict[str, object]:
    """Time `ingest` without an embedding model."""
    with create_temporary_directory() as directory:
        chat_path = write_jsonl(directory / "chat.jsonl", datasets.iterate_messages(message_count))
        start_time = time.perf_counter()
        run_command(directory / "home", "ingest", chat_path, OPOO_EMBEDDING_MODEL="none")
        return {"findable by keyword after s": round(time.perf_counter() - start_time, 1)}


def measure_embedding(datasets: Datasets) -> dict[str, object]:
    """Compare the embedding queue, including its database work, with `Llama.embed` on as many cores."""
    with create_temporary_directory() as directory:
        chat_path = write_jsonl(directory / "chat.jsonl", datasets.iterate_messages(EMBEDDING_MESSAGE_COUNT))
        run_command(directory / "home", "ingest", chat_path, OPOO_EMBEDDING_MODEL="none")
        switch_data_directory(directory / "home")
        model = ensure_model()
        stored_length = sum(map(len, Message.objects.values_list("text", flat=True)))
        queue_seconds, embedded_texts = _time_queue(model)
        connection.close()
    baseline_seconds, token_count = _time_baseline(model, embedded_texts)
    return {
        "tokens/s": round(token_count / queue_seconds),
        "bare tokens/s": round(token_count / baseline_seconds),
        "text embedded": round(sum(map(len, embedded_texts)) / stored_length, 2),
    }


def _time_queue(model: ModelFile) -> tuple[float, list[str]]:
    """Embed all pending chunks. Return the elapsed seconds and the texts that were sent to the worker."""
    embedded_texts = []
    with WorkerProcess(model.path, CORE_COUNT) as worker:
        queue = open_embedding_queue(model, worker)
        queue.embed = lambda texts: embedded_texts.extend(texts) or worker.embed(texts)
        start_time = time.perf_counter()
        list(queue.embed_batches())
        return time.perf_counter() - start_time, embedded_texts


def _time_baseline(model: ModelFile, texts: list[str]) -> tuple[float, int]:
    """Embed `texts` with `Llama.embed`. Return the elapsed seconds and the token count."""
    llama = Llama(
        str(model.path),
        embedding=True,
        flash_attn=True,
        n_threads_batch=CORE_COUNT,
        n_ctx=512,
        n_batch=512,
        n_ubatch=512,
        verbose=False,
    )
    start_time = time.perf_counter()
    _vectors, token_count = llama.embed(texts, return_count=True)
    return time.perf_counter() - start_time, token_count

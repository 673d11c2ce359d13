"""Measure the latency of warm and cold searches, and the recall of the approximate vector search."""

import time
from pathlib import Path
from statistics import mean, median

import numpy as np
from django.db import transaction

from benchmarks import home_dataset
from benchmarks.datasets import SMALL_CHANNEL_NAME, run_command, switch_data_directory
from memory.index.model_files import get_current_model
from memory.models import Conversation, Message, Person, VectorSpace
from memory.queries.audience import OWNER_SCOPE, Scope
from memory.recall import SearchFilters, recall_context
from memory.recall.chunk_cache import get_chunk_cache
from memory.recall.filters import build_visibility_mask
from memory.recall.matching import PendingQueryVector, VectorSearch
from memory.recall.query_parser import parse_query
from memory.recall.ranking import VECTOR_CANDIDATE_COUNT
from memory.services.messages import store_message
from memory.utils.iterables import split_batches

QUESTIONS = [question for question in home_dataset.load_dataset()[1] if question.gold_texts]
EMBEDDING_TIMEOUT_SECONDS = 30


def measure_warm_search(data_directory: Path) -> dict[str, object]:
    """Measure warm searches: as the owner, for an audience that sees 1% of the rows, and after a write."""
    switch_data_directory(data_directory)
    conversation = Conversation.objects.get(name=SMALL_CHANNEL_NAME)
    scopes = {"owner": OWNER_SCOPE, "1% audience": Scope(frozenset([conversation.pk]), frozenset())}
    _measure_latency(OWNER_SCOPE)  # Warm up the caches.
    results: dict[str, object] = {"messages": Message.objects.count()}
    results |= {name: _measure_latency(scope) for name, scope in scopes.items()}
    with transaction.atomic():
        results["after a new message"] = _measure_latency(OWNER_SCOPE, write_conversation=conversation)
        transaction.set_rollback(True)
    return results | {"exact top 10 kept": _measure_vector_recall(scopes)}


def measure_cold_search(data_directory: Path) -> dict[str, object]:
    """Measure the `search` command, including the start of its process."""
    durations = []
    for question in QUESTIONS[:5]:
        start_time = time.perf_counter()
        run_command(data_directory, "search", question.text)
        durations.append(time.perf_counter() - start_time)
    return {"median s": round(median(durations), 2)}


def _measure_latency(scope: Scope, write_conversation: Conversation | None = None) -> dict[str, float]:
    """Time recall for each question, after storing a message in `write_conversation` if it is set."""
    durations_ms = []
    for index, question in enumerate(QUESTIONS):
        if write_conversation:
            store_message(
                Message(
                    key=f"new:{index}",
                    conversation=write_conversation,
                    author=Person.get_owner(),
                    text="はい",
                )
            )
        start_time = time.perf_counter()
        recall_context(
            question.text,
            scope,
            budget=2000,
            at=home_dataset.QUERY_TIME,
            recent=question.recent_turns,
            timeout=EMBEDDING_TIMEOUT_SECONDS,
        )
        durations_ms.append(1000 * (time.perf_counter() - start_time))
    return {
        "median ms": round(median(durations_ms), 1),
        "p95 ms": round(float(np.percentile(durations_ms, 95)), 1),
    }


def _measure_vector_recall(scopes: dict[str, Scope]) -> dict[str, float]:
    """Return, per scope, the share of the exact top 10 by cosine that the sign-bit search finds."""
    space = VectorSpace.objects.get()
    cache = get_chunk_cache(space)
    query_vectors = _embed_questions(space)
    exact_cosines = np.zeros((len(query_vectors), len(cache)), np.float32)
    for batch in split_batches(space.vectors.values_list("chunk", "values").iterator(), 20_000):
        chunk_ids, blobs = zip(*batch, strict=True)
        chunk_vectors = np.frombuffer(b"".join(blobs), "f4").reshape(len(chunk_ids), -1)
        exact_cosines[:, cache.get_rows(np.array(chunk_ids))] = query_vectors @ chunk_vectors.T
    recall_by_scope = {}
    for name, scope in scopes.items():
        visible = build_visibility_mask(cache, scope, SearchFilters(), exclude=())
        recalls = []
        for query_vector, cosines in zip(query_vectors, exact_cosines, strict=True):
            tenth_cosine = np.partition(cosines[visible], -10)[-10]
            rows = VectorSearch(cache, query_vector).find_candidate_rows(visible, VECTOR_CANDIDATE_COUNT)
            recalls.append(min(10, int((cosines[rows] >= tenth_cosine).sum())) / 10)
        recall_by_scope[name] = round(mean(recalls), 4)
    return recall_by_scope


def _embed_questions(space: VectorSpace) -> np.ndarray:
    """Return a matrix of the query vectors of the questions that have a subject."""
    model = get_current_model()
    today = home_dataset.QUERY_TIME.date()
    queries = [
        parse_query(question.text, today, question.recent_turns, is_explicit_search=False)
        for question in QUESTIONS
    ]
    return np.stack(
        [
            PendingQueryVector(query, model, space, EMBEDDING_TIMEOUT_SECONDS).wait_for_vector()
            for query in queries
            if query.subject
        ]
    )

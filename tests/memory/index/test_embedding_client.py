import json
from pathlib import Path

import numpy as np
import psutil

from memory.health import ProblemKey
from memory.index import embedding_client
from memory.index.embedding_client import embed_texts, local_embedder
from memory.index.embedding_queue import embed_backlog
from memory.models import Problem
from tests.memory.index.conftest import find_worker
from tests.memory.recall.conftest import run_recall


def test_embed_texts_with_converted_granite_matches_the_published_weights(granite_model):
    # Computed by a float32 forward pass of model.safetensors, with the publisher's tokenizer.
    expected_by_text = json.loads(Path(__file__).with_name("granite_reference.json").read_bytes())
    vectors = embed_texts(list(expected_by_text))
    similarities = (vectors * np.array(list(expected_by_text.values()))).sum(axis=1)
    assert similarities.min() > 0.999


def test_embed_texts_returns_unit_vectors_for_empty_malformed_and_long_text(granite_model):
    vectors = embed_texts(["", "\ud800", "長い" * 5000, "㍿" * 20, "\ufdfa" * 30])
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)


def test_recall_uses_keywords_and_reports_a_problem_while_shared_worker_hangs(
    scenario, granite_model, start_indexer, run_command
):
    message = scenario.create_message(scenario.travel, "宿は2泊で")
    embed_backlog()
    worker = find_worker(start_indexer())
    worker.suspend()
    assert run_recall("宿の件は?", timeout=0.1).items == [message]
    assert "did not answer" in run_command("status").stdout
    worker.resume()
    run_recall("宿の件は?")
    assert not Problem.objects.filter(key=ProblemKey.EMBEDDER)


def test_local_worker_is_replaced_after_a_crash(scenario, granite_model):
    message = scenario.create_message(scenario.family, "Our puppy chewed the sofa")
    embed_backlog()
    process = local_embedder.ensure_worker(granite_model).process
    process.kill()
    process.wait()
    assert run_recall("What did the dog destroy?").items == [message]


def test_local_worker_is_replaced_after_a_hang(scenario, granite_model, monkeypatch):
    message = scenario.create_message(scenario.family, "Our puppy chewed the sofa")
    embed_backlog()
    psutil.Process(local_embedder.ensure_worker(granite_model).process.pid).suspend()
    assert run_recall("What did the dog destroy?", timeout=0.1).items == []
    monkeypatch.setattr(embedding_client, "MAX_FAILURE_SECONDS", 0)
    assert run_recall("What did the dog destroy?").items == [message]

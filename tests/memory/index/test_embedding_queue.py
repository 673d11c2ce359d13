import psutil
import pytest

from memory.embedding.worker_process import WorkerProcess
from memory.index import embedding_client, embedding_queue, get_index_statistics
from memory.index.embedding_queue import embed_backlog, embed_in_background, open_embedding_queue
from memory.models import Problem, Vector
from tests.memory.index.conftest import find_worker
from tests.memory.recall.conftest import run_recall
from tests.polling import wait_until


@pytest.fixture
def worker(granite_model):
    with WorkerProcess(granite_model.path, thread_count=1) as worker:
        yield worker


def test_queue_embeds_newest_first_including_messages_that_arrive_meanwhile(
    scenario, granite_model, worker, monkeypatch
):
    monkeypatch.setattr(embedding_queue, "BATCH_CHARACTERS_PER_THREAD", 1)
    may, march, april = (
        scenario.create_message(scenario.dm, f"month {month}", sent_at=f"2026-0{month}-01")
        for month in (5, 3, 4)
    )
    batches = open_embedding_queue(granite_model, worker).embed_batches()
    next(batches)
    new_message = scenario.create_message(scenario.dm, "just now")
    list(batches)
    assert [vector.chunk.item for vector in Vector.objects.order_by("pk")] == [may, new_message, april, march]


def test_queue_embeds_identical_text_once(scenario, granite_model, worker):
    queue = open_embedding_queue(granite_model, worker)
    embedded_texts = []
    queue.embed = lambda texts: embedded_texts.extend(texts) or worker.embed(texts)
    for _iteration in range(2):
        scenario.create_message(scenario.dm, "そうですね")
        scenario.create_message(scenario.travel, "そうですね")
        list(queue.embed_batches())
    assert embedded_texts == ["そうですね"]
    assert Vector.objects.count() == 4


def test_queue_raises_timeout_error_when_worker_hangs(scenario, granite_model, worker):
    embed_backlog()  # Creates the vector space, which could exceed the timeout.
    queue = open_embedding_queue(granite_model, worker, timeout=0.1)
    scenario.create_message(scenario.dm, "宿は2泊")
    psutil.Process(worker.process.pid).suspend()
    with pytest.raises(TimeoutError):
        list(queue.embed_batches())


def test_embed_backlog_embeds_every_chunk_and_stops_its_worker(scenario, granite_model):
    embedding_client.local_embedder.stop_worker()
    for number in range(5):
        scenario.create_message(scenario.dm, f"message {number}")
    assert embed_backlog().vectors.count() == 5
    assert find_worker(psutil.Process()) is None


def test_embed_backlog_reports_the_path_when_file_is_not_a_model(monkeypatch, tmp_path):
    model_path = tmp_path / "notes.gguf"
    model_path.write_text("not a model")
    monkeypatch.setenv("OPOO_EMBEDDING_MODEL", str(model_path))
    assert embed_backlog() is None
    assert str(model_path) in Problem.objects.get().message


def test_reindex_keeps_vectors_when_model_is_none(scenario, granite_model, run_command):
    scenario.create_message(scenario.dm, "宿は2泊")
    embed_backlog()
    assert run_command("reindex", OPOO_EMBEDDING_MODEL="none").returncode == 0
    assert Vector.objects.count() == 1


def test_concurrent_reindex_commands_both_succeed(scenario, granite_model, start_command):
    for number in range(20):
        scenario.create_message(scenario.dm, f"message {number}")
    processes = [start_command("reindex"), start_command("reindex")]
    assert [process.wait(timeout=120) for process in processes] == [0, 0]
    assert Vector.objects.count() == 20


def test_embed_in_background_embeds_new_messages_without_an_indexer(scenario, granite_model):
    with embed_in_background():
        message = scenario.create_message(scenario.family, "Our puppy chewed the sofa")
        wait_until(lambda: get_index_statistics().backlog == 0)
    assert run_recall("What did the dog destroy?").items == [message]

import shutil
import subprocess

import psutil
import pytest
from django.db import connection

from memory.embedding.worker_process import WorkerProcess
from memory.index import embedding_client, get_index_statistics
from memory.index.embedding_queue import embed_backlog, open_embedding_queue
from memory.index.model_files import get_current_model
from memory.models import Problem, Vector, VectorSpace
from memory.utils import locks
from tests.memory.index.conftest import find_worker
from tests.memory.recall.conftest import run_recall
from tests.polling import wait_until


@pytest.fixture
def other_model_path(granite_model, tmp_path):
    path = shutil.copy(granite_model.path, tmp_path / "other.gguf")
    with path.open("ab") as file:
        file.write(b"Different bytes make a different model.")
    yield path
    path.unlink()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_indexer_embeds_new_messages_and_queries_of_other_processes(scenario, granite_model, start_indexer):
    start_indexer()
    message = scenario.create_message(scenario.family, "Our puppy chewed the sofa")
    wait_until(lambda: get_index_statistics().backlog == 0)
    assert run_recall("What did the dog destroy?").items == [message]
    assert embedding_client.local_embedder.worker is None


def test_indexer_exits_with_an_error_when_its_worker_crashes(granite_model, start_indexer):
    indexer = start_indexer()
    wait_until(VectorSpace.objects.exists)
    find_worker(indexer).kill()
    _stdout, stderr = indexer.communicate(timeout=60)
    assert indexer.returncode == 1
    assert stderr == "The embedding worker exited with code -9.\n"


def test_worker_exits_when_indexer_is_killed(granite_model, start_indexer):
    indexer = start_indexer()
    worker = find_worker(indexer)
    assert not has_exited(worker)
    indexer.kill()
    wait_until(lambda: has_exited(worker))


def test_indexer_reports_an_invalid_model_and_loads_its_replacement(
    scenario, granite_model, start_command, monkeypatch, tmp_path
):
    model_path = tmp_path / "model.gguf"
    model_path.write_text("not a model")
    monkeypatch.setenv("OPOO_EMBEDDING_MODEL", str(model_path))
    scenario.create_message(scenario.dm, "宿は2泊")
    start_command("runindexer")
    wait_until(Problem.objects.filter(message__contains="is not an embedding model").exists)
    model_path.unlink()
    model_path.symlink_to(granite_model.path)
    wait_until(Vector.objects.exists)


def test_indexer_and_recall_work_when_data_directory_path_is_too_long_for_a_socket(
    scenario, granite_model, data_directory, start_command, monkeypatch
):
    message = scenario.create_message(scenario.family, "Our puppy chewed the sofa")
    connection.close()
    long_directory = data_directory.rename(data_directory.with_name("x" * 120))
    monkeypatch.setenv("OPOO_HOME", str(long_directory))
    monkeypatch.setitem(connection.settings_dict, "NAME", long_directory / "opoo.sqlite3")
    indexer = start_command("runindexer", stderr=subprocess.PIPE, text=True)
    assert "Each process will load the embedding model for itself" in indexer.stderr.readline()
    wait_until(Vector.objects.exists)
    assert run_recall("What did the dog destroy?").items == [message]


def test_indexer_resumes_an_interrupted_model_change_without_mixing_spaces(
    scenario, granite_model, other_model_path, start_indexer, monkeypatch
):
    puppy_message = scenario.create_message(
        scenario.family, "Our puppy chewed the sofa", sent_at="2026-01-01"
    )
    for number in range(40):
        scenario.create_message(
            scenario.study, f"Chapter {number}. " + "Interest rates and bond prices. " * 11
        )
    embed_backlog()
    monkeypatch.setenv("OPOO_EMBEDDING_MODEL", str(other_model_path))
    with WorkerProcess(other_model_path, thread_count=1) as worker:
        queue = open_embedding_queue(get_current_model(), worker)
        next(queue.embed_batches())
    first_batch_vectors = set(queue.space.vectors.all())
    with locks.acquire_lock("embedding"):
        indexer = start_indexer()
        indexer.kill()
        indexer.wait()

    assert 0 < get_index_statistics().backlog < 41
    assert run_recall("sofa").hits[0].item == puppy_message
    assert puppy_message not in run_recall("What did the dog destroy?").items

    start_indexer()
    wait_until(lambda: VectorSpace.objects.count() == 1)
    assert get_index_statistics().backlog == 0
    assert first_batch_vectors < set(Vector.objects.all())
    assert run_recall("What did the dog destroy?").hits[0].item == puppy_message

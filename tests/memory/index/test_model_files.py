import gguf
import huggingface_hub
import llama_cpp
import pytest

from memory.index import model_files
from memory.index.embedding_client import embed_texts
from memory.index.embedding_queue import embed_backlog
from memory.models import Problem
from opoo.config import load_config, save_config
from tests.memory.index.gemma import write_gemma_model
from tests.memory.recall.conftest import run_recall

GEMMA_FILENAME = model_files.PRESETS["embeddinggemma"].filenames[0]


@pytest.fixture
def hub_files(monkeypatch, tmp_path):
    """Empty the model cache, and return the paths that a fake Hugging Face hub serves, by filename."""
    paths = {}
    monkeypatch.delenv("OPOO_EMBEDDING_MODEL")
    monkeypatch.setattr(model_files.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repository, filename: paths[filename])
    return paths


@pytest.fixture
def model_path(monkeypatch, tmp_path):
    path = tmp_path / "model.gguf"
    monkeypatch.setenv("OPOO_EMBEDDING_MODEL", str(path))
    return path


def write_metadata(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def test_ensure_model_chooses_embeddinggemma_with_its_prefixes_when_none_is_configured(
    hub_files, tmp_path, scenario
):
    gemma_path = hub_files[GEMMA_FILENAME] = tmp_path / "gemma"
    write_gemma_model(
        gemma_path, layer_count=6, hidden_size=64, head_size=32, feed_forward_size=64, vocabulary_size=500
    )
    assert model_files.ensure_model().query_prefix == "task: search result | query: "
    assert load_config().embedding_model == "embeddinggemma"

    texts = ["宿は2泊", "The hotel is in Kyoto", "長い" * 50]
    reference_model = llama_cpp.Llama(str(gemma_path), embedding=True, verbose=False)
    expected_vectors = [
        reference_model.embed(f"title: none | text: {text}", normalize=True) for text in texts
    ]
    assert (embed_texts(texts) * expected_vectors).sum(axis=1).min() > 0.99

    message = scenario.create_message(scenario.travel, texts[0])
    embed_backlog()
    assert "meaning" in run_recall("宿は2泊?").hits[0].reasons
    assert run_recall("宿").items == [message]


def test_ensure_model_keeps_the_configured_preset_when_only_another_is_available(hub_files, tmp_path):
    hub_files[GEMMA_FILENAME] = tmp_path / "gemma"
    save_config(embedding_model="granite")
    assert model_files.ensure_model() is None
    assert load_config().embedding_model == "granite"


def test_ensure_model_reports_a_problem_and_recall_uses_keywords_when_downloads_fail(hub_files, scenario):
    message = scenario.create_message(scenario.travel, "宿は2泊")
    assert model_files.ensure_model() is None
    assert embed_texts(["宿"]) is None
    assert run_recall("宿").items == [message]
    assert "could not be downloaded" in Problem.objects.get().message
    assert not load_config().embedding_model


def test_model_key_equals_the_key_of_release_0_1_0(model_path):
    model_path.write_bytes(bytes(range(251)) * 5000)
    assert model_files.get_current_model().key == "cd4f55a85201"


def test_model_has_gemma_prefixes_when_architecture_follows_other_metadata(model_path):
    writer = gguf.GGUFWriter(model_path, "gemma-embedding")
    architecture = writer.kv_data[0].pop("general.architecture")
    writer.add_block_count(6)
    writer.add_causal_attention(False)
    writer.add_token_list([f"token {number}" for number in range(10_000)])
    writer.add_token_scores([0.5] * 10_000)
    writer.kv_data[0]["general.architecture"] = architecture
    write_metadata(writer)
    assert model_files.get_current_model().document_prefix == "title: none | text: "


def test_model_has_no_prefixes_when_only_its_name_mentions_gemma(model_path):
    writer = gguf.GGUFWriter(model_path, "bert")
    writer.add_name("distilled from gemma-embedding")
    write_metadata(writer)
    assert model_files.get_current_model().document_prefix == ""


@pytest.mark.parametrize(
    "content",
    [b"", b"gemma-embedding", b"GGUF\3\0", b"GGUF" + b"\xff" * 64],
    ids=["empty", "not-gguf", "truncated", "oversized-lengths"],
)
def test_model_has_no_prefixes_when_file_is_malformed(model_path, content):
    model_path.write_bytes(content)
    assert model_files.get_current_model().document_prefix == ""

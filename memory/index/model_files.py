"""Locate, identify and download the configured embedding model."""

import hashlib
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs
from django.utils.translation import gettext as _

from memory.embedding import PROJECT_ROOT
from memory.embedding.gguf_header import read_architecture
from memory.health import ProblemKey, clear_problem, report_problem
from opoo.atomic import write_atomically
from opoo.config import load_config, save_config

logger = logging.getLogger(__name__)

NO_MODEL = "none"
GEMMA_ARCHITECTURE = "gemma-embedding"
GEMMA_QUERY_PREFIX = "task: search result | query: "
GEMMA_DOCUMENT_PREFIX = "title: none | text: "
# The parts of a file that `ModelFile.key` hashes. Changing them would invalidate every stored vector.
KEY_HEAD_BYTES = 1 << 16
KEY_TAIL_BYTES = 1 << 20


@dataclass(frozen=True)
class Preset:
    """A model that can be downloaded from Hugging Face."""

    repository: str
    filenames: tuple[str, ...]  # One GGUF file, or the inputs of `convert_to_gguf` in order.


# In order of preference.
PRESETS = {
    "embeddinggemma": Preset(
        "ggml-org/embeddinggemma-300m-qat-q8_0-GGUF", ("embeddinggemma-300m-qat-Q8_0.gguf",)
    ),
    "granite": Preset(
        "ibm-granite/granite-embedding-107m-multilingual",
        ("config.json", "tokenizer.json", "model.safetensors"),
    ),
}


@dataclass(frozen=True)
class ModelFile:
    name: str
    path: Path
    key: str  # A content hash, so that a moved file keeps its vectors and a replaced one does not.
    query_prefix: str
    document_prefix: str


def get_current_model() -> ModelFile | None:
    """Return the configured model, or None if there is none or its file is missing. Never download it."""
    name = load_config().embedding_model
    if name in ("", NO_MODEL) or not (path := _get_model_path(name)).is_file():
        return None
    file_status = path.stat()
    return _read_model_file(name, path, file_status.st_size, file_status.st_mtime_ns)


def ensure_model() -> ModelFile | None:
    """Download the configured model if necessary. If none is configured, choose the first available preset.

    Report a problem and return None if that leaves no model file.
    """
    name = load_config().embedding_model
    if name in PRESETS:
        _download_preset(name)
    elif not name and (name := next(filter(_download_preset, PRESETS), "")):
        save_config(embedding_model=name)
        logger.info(_("Searching by meaning with the model %(name)s."), {"name": name})
    if model := get_current_model():
        clear_problem(ProblemKey.EMBEDDING_MODEL)
    else:
        _report_missing_model(name)
    return model


def _report_missing_model(name: str) -> None:
    fix = _("Set OPOO_EMBEDDING_MODEL to embeddinggemma, granite or the path of a GGUF file.")
    if name == NO_MODEL:
        message = _("The embedding model is turned off, so search is by keyword only.")
    elif name and name not in PRESETS:
        message = _("There is no model file %(name)s, so search is by keyword only.") % {"name": name}
    else:
        message = _("The embedding model could not be downloaded, so search is by keyword only.")
        fix = _("Check that huggingface.co can be reached, then run `opoo reindex`.")
    report_problem(ProblemKey.EMBEDDING_MODEL, message, fix)


def _get_model_path(name: str) -> Path:
    if name in PRESETS:
        return platformdirs.user_cache_path("opoo") / f"{name}.gguf"
    # Path.expanduser raises an exception for an unknown user.
    return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111


@cache
def _read_model_file(name: str, path: Path, size: int, _mtime_ns: int) -> ModelFile:
    """Compute the model's key and prefixes. `_mtime_ns` only invalidates the cache when the file changes."""
    with path.open("rb") as file:
        head = file.read(KEY_HEAD_BYTES)
        file.seek(max(0, size - KEY_TAIL_BYTES))
        tail = file.read()
    key = hashlib.sha256(head + tail + str(size).encode()).hexdigest()[:12]
    if read_architecture(path) == GEMMA_ARCHITECTURE:
        return ModelFile(name, path, key, GEMMA_QUERY_PREFIX, GEMMA_DOCUMENT_PREFIX)
    return ModelFile(name, path, key, query_prefix="", document_prefix="")


def _download_preset(name: str) -> bool:
    """Download and install the preset `name` unless it is cached. Return False if the download fails."""
    model_path = _get_model_path(name)
    if model_path.is_file():
        return True
    from huggingface_hub import hf_hub_download  # noqa: PLC0415

    preset = PRESETS[name]
    logger.info(_("Downloading the embedding model %(name)s."), {"name": name})
    try:
        source_paths = [Path(hf_hub_download(preset.repository, filename)) for filename in preset.filenames]
    except Exception as error:  # The errors of huggingface_hub and of its HTTP client have no common base.
        logger.warning(
            _("%(name)s could not be downloaded (%(error)s)."), {"name": name, "error": type(error).__name__}
        )
        return False
    _install_model(source_paths, model_path)
    return True


def _install_model(source_paths: list[Path], model_path: Path) -> None:
    """Create `model_path` atomically: as a link to a downloaded GGUF file, or by converting the downloads."""
    model_path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(model_path) as temporary_path:
        if len(source_paths) == 1:
            temporary_path.unlink()
            temporary_path.symlink_to(source_paths[0])
        else:
            # Conversion allocates 1 GB, which a long-lived process would not return to the system.
            command = [sys.executable, "-m", "memory.embedding.convert", *map(str, source_paths)]
            subprocess.run([*command, temporary_path], cwd=PROJECT_ROOT, check=True)

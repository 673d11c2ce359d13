"""Run a GGUF embedding model through llama.cpp's C API. Only `worker_process` loads this module.

`llama_cpp.Llama` allocates for 256 sequences, which costs 250 MB, and is not thread-safe.
Here the weights are loaded once, and each call takes a small context from a pool.
"""

import logging
import queue
from collections.abc import Iterator, Sequence
from pathlib import Path

import llama_cpp
import numpy as np

from memory.embedding.types import EmbeddingError, Vectors

MAX_TOKENS = 512
# Attention is computed across a whole batch, so large batches of short texts are slower.
MAX_BATCH_TOKENS = 128
MAX_BATCH_SEQUENCES = 16

logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)


class EmbeddingModel:
    """A loaded model. It is thread-safe, and each calling thread uses one core."""

    def __init__(self, path: Path) -> None:
        llama_cpp.llama_backend_init()
        parameters = llama_cpp.llama_model_default_params()
        model = llama_cpp.llama_model_load_from_file(bytes(path), parameters)
        if not model:
            raise EmbeddingError(f"llama.cpp cannot load {path}")
        self._model = model
        self._vocabulary = llama_cpp.llama_model_get_vocab(model)
        self._max_tokens = min(MAX_TOKENS, llama_cpp.llama_model_n_ctx_train(model))
        self._idle_contexts: queue.SimpleQueue[_Context] = queue.SimpleQueue()
        self._idle_contexts.put(_Context(model))

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Return one unit vector per text. `texts` must not be empty."""
        try:
            context = self._idle_contexts.get_nowait()
        except queue.Empty:
            context = _Context(self._model)
        try:
            batches = _group_into_batches([self._tokenize_text(text) for text in texts])
            vectors = np.concatenate([context.embed_batch(batch) for batch in batches])
        finally:
            self._idle_contexts.put(context)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _tokenize_text(self, text: str) -> list[int]:
        """Return at most `_max_tokens` tokens, including the last one. llama.cpp aborts on longer input."""
        data = text.encode(errors="replace")
        buffer = (llama_cpp.llama_token * (len(data) + 8))()
        arguments = (self._vocabulary, data, len(data))
        token_count = llama_cpp.llama_tokenize(*arguments, buffer, len(buffer), True, False)
        if token_count < 0:  # Normalization lengthened the text; -token_count is the required buffer size.
            buffer = (llama_cpp.llama_token * -token_count)()
            token_count = llama_cpp.llama_tokenize(*arguments, buffer, len(buffer), True, False)
        tokens: list[int] = buffer[:token_count]
        return tokens[:-1][: self._max_tokens - 1] + tokens[-1:]


def _group_into_batches(sequences: list[list[int]]) -> Iterator[list[list[int]]]:
    """Yield `sequences` in order, in batches. A sequence longer than MAX_BATCH_TOKENS gets its own batch."""
    batch: list[list[int]] = []
    for tokens in sequences:
        is_full = sum(map(len, batch)) + len(tokens) > MAX_BATCH_TOKENS or len(batch) == MAX_BATCH_SEQUENCES
        if batch and is_full:
            yield batch
            batch = []
        batch.append(tokens)
    yield batch


class _Context:
    """A single-threaded llama.cpp context and its input buffer."""

    def __init__(self, model: llama_cpp.llama_model_p) -> None:
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = MAX_TOKENS
        parameters.n_seq_max = MAX_BATCH_SEQUENCES
        parameters.n_threads = parameters.n_threads_batch = 1
        parameters.embeddings = True
        parameters.kv_unified = True
        parameters.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        context = llama_cpp.llama_init_from_model(model, parameters)
        if not context or llama_cpp.llama_pooling_type(context) == llama_cpp.LLAMA_POOLING_TYPE_NONE:
            raise EmbeddingError("the file is not a sentence embedding model")
        self._context = context
        self._dimensions = llama_cpp.llama_model_n_embd_out(model)
        self._batch = llama_cpp.llama_batch_init(MAX_TOKENS, 0, 1)

    def embed_batch(self, sequences: list[list[int]]) -> Vectors:
        self._fill_batch(sequences)
        if cache := llama_cpp.llama_get_memory(self._context):
            llama_cpp.llama_memory_clear(cache, False)
        if error_code := llama_cpp.llama_decode(self._context, self._batch):
            raise EmbeddingError(f"llama_decode returned {error_code}")
        pointers = (
            llama_cpp.llama_get_embeddings_seq(self._context, sequence_id)
            for sequence_id in range(len(sequences))
        )
        return np.stack([np.ctypeslib.as_array(pointer, (self._dimensions,)) for pointer in pointers])

    def _fill_batch(self, sequences: list[list[int]]) -> None:
        batch = self._batch
        index = 0
        for sequence_id, tokens in enumerate(sequences):
            for position, token in enumerate(tokens):
                batch.token[index] = token
                batch.pos[index] = position
                batch.n_seq_id[index] = 1
                batch.seq_id[index][0] = sequence_id
                batch.logits[index] = True
                index += 1
        batch.n_tokens = index

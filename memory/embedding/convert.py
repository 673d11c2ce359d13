"""Convert an XLM-RoBERTa sentence encoder, such as granite, to GGUF without torch."""

import base64
import json
import re
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  Registers bfloat16, the dtype of the weights, with numpy.
import numpy as np
from safetensors.numpy import load_file

# RoBERTa's position ids start at 2, llama.cpp's at 0.
POSITION_OFFSET = 2
BOS_TOKEN_ID, PAD_TOKEN_ID, EOS_TOKEN_ID, UNK_TOKEN_ID = range(4)
# Greek to Hebrew, Indic to Georgian, Ethiopic and Khmer: scripts of none of granite's twelve languages.
UNTRAINED_TOKEN_PATTERN = re.compile("[\u0370-\u05ff\u0900-\u10ff\u1200-\u17ff]{2}")


def convert_to_gguf(config_path: Path, tokenizer_path: Path, weights_path: Path, output_path: Path) -> None:
    config = json.loads(config_path.read_bytes())
    writer = gguf.GGUFWriter(output_path, "bert")
    _add_hyperparameters(writer, config)
    token_ids = _add_tokenizer(writer, json.loads(tokenizer_path.read_bytes()))
    _add_weights(writer, weights_path, config["num_hidden_layers"], token_ids)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"] - POSITION_OFFSET)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.CLS)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any]) -> list[int]:
    """Add the vocabulary, and return the original ids of the tokens that were added.

    Tokens that match UNTRAINED_TOKEN_PATTERN are omitted, which saves 100 MB. Text in those
    scripts is then tokenized character by character.
    """
    vocabulary = tokenizer["model"]["vocab"]
    special_ids = {token["id"] for token in tokenizer["added_tokens"]}
    token_ids = [
        token_id
        for token_id, (token, _score) in enumerate(vocabulary)
        if not UNTRAINED_TOKEN_PATTERN.search(token)
    ]
    tokens, scores = zip(*(vocabulary[token_id] for token_id in token_ids), strict=True)
    token_types = [
        gguf.TokenType.CONTROL if token_id in special_ids else gguf.TokenType.NORMAL for token_id in token_ids
    ]
    token_types[UNK_TOKEN_ID] = gguf.TokenType.UNKNOWN
    charsmap = tokenizer["normalizer"]["normalizers"][0]["precompiled_charsmap"]
    writer.add_tokenizer_model("t5")
    writer.add_token_list(tokens)
    writer.add_token_scores(scores)
    writer.add_token_types(token_types)
    writer.add_precompiled_charsmap(base64.b64decode(charsmap))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    writer.add_bos_token_id(BOS_TOKEN_ID)
    writer.add_pad_token_id(PAD_TOKEN_ID)
    writer.add_eos_token_id(EOS_TOKEN_ID)
    writer.add_unk_token_id(UNK_TOKEN_ID)
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)
    return token_ids


def _add_weights(writer: gguf.GGUFWriter, weights_path: Path, layer_count: int, token_ids: list[int]) -> None:
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, layer_count)
    for name, source_tensor in load_file(weights_path).items():
        if name.startswith("pooler."):
            continue
        tensor = source_tensor.astype(np.float32)
        if "position_embeddings" in name:
            tensor = tensor[POSITION_OFFSET:]
        if "word_embeddings" in name:
            tensor = tensor[token_ids]
        needs_precision = tensor.ndim == 1 or "position_" in name or "token_type_" in name
        dtype = gguf.GGMLQuantizationType.F32 if needs_precision else gguf.GGMLQuantizationType.Q8_0
        gguf_name = name_map.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(str(gguf_name), gguf.quantize(tensor, dtype), raw_dtype=dtype)


if __name__ == "__main__":
    convert_to_gguf(*map(Path, sys.argv[1:]))

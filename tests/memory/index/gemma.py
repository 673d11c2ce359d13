"""Write a GGUF file with EmbeddingGemma's architecture and random weights. It runs, but its vectors are noise."""

import gguf
import numpy as np

ARCHITECTURE = "gemma-embedding"
HEAD_COUNT = 3


def write_gemma_model(
    path, *, layer_count=24, hidden_size=768, head_size=256, feed_forward_size=1152, vocabulary_size=262_144
):
    """Write the model to `path`. The defaults are the published sizes.

    `layer_count` must be at least 6: every sixth layer has global attention, and llama.cpp requires one.
    """
    writer = gguf.GGUFWriter(path, ARCHITECTURE)
    writer.add_block_count(layer_count)
    writer.add_context_length(2048)
    writer.add_embedding_length(hidden_size)
    writer.add_feed_forward_length(feed_forward_size)
    writer.add_head_count(HEAD_COUNT)
    writer.add_head_count_kv(1)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_sliding_window(512)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    _add_tokenizer(writer, vocabulary_size)

    generator = np.random.default_rng(0)
    dtype = gguf.GGMLQuantizationType.Q8_0
    shapes = _get_tensor_shapes(layer_count, hidden_size, head_size, feed_forward_size, vocabulary_size)
    for name, shape in shapes.items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
        else:
            weights = generator.standard_normal(shape, np.float32) / 50
            writer.add_tensor(f"{name}.weight", gguf.quantize(weights, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, vocabulary_size):
    """Add one token per character, so that a text has more tokens than with the real tokenizer."""
    type_by_token = dict.fromkeys(["<pad>", "<eos>", "<bos>", "<unk>"], gguf.TokenType.CONTROL)
    type_by_token |= {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
    characters = (
        chr(code_point) for code_point in range(0x21, 0x110000) if not 0xD800 <= code_point < 0xE000
    )
    while len(type_by_token) < vocabulary_size:
        type_by_token[next(characters)] = gguf.TokenType.NORMAL
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(type_by_token))
    writer.add_token_types(list(type_by_token.values()))
    writer.add_eos_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_unk_token_id(3)
    writer.add_add_eos_token(True)


def _get_tensor_shapes(layer_count, hidden_size, head_size, feed_forward_size, vocabulary_size):
    layer_shapes = {
        "attn_norm": (hidden_size,),
        "post_attention_norm": (hidden_size,),
        "ffn_norm": (hidden_size,),
        "post_ffw_norm": (hidden_size,),
        "attn_q_norm": (head_size,),
        "attn_k_norm": (head_size,),
        "attn_k": (head_size, hidden_size),
        "attn_v": (head_size, hidden_size),
        "ffn_gate": (feed_forward_size, hidden_size),
        "ffn_up": (feed_forward_size, hidden_size),
        "attn_q": (HEAD_COUNT * head_size, hidden_size),
        "attn_output": (hidden_size, HEAD_COUNT * head_size),
        "ffn_down": (hidden_size, feed_forward_size),
    }
    shapes = {"token_embd": (vocabulary_size, hidden_size), "output_norm": (hidden_size,)}
    for layer_index in range(layer_count):
        shapes |= {f"blk.{layer_index}.{name}": shape for name, shape in layer_shapes.items()}
    return shapes

"""What a tiny checkpoint should become, worked out from llama.cpp's conventions and never by our converter."""

import numpy as np
from gguf import MODEL_ARCH, TokenType, get_tensor_name_map

from support import tiny
from support.container import File, Tensor
from support.models import values_of


def expected_tensors(checkpoint):
    """Those of a Llama or a GPT-2, under the names that the gguf package gives them, in GGUF's layout."""
    config = checkpoint.config
    is_gpt2 = config["model_type"] == "gpt2"
    names = get_tensor_name_map(MODEL_ARCH.GPT2 if is_gpt2 else MODEL_ARCH.LLAMA, 4)
    tensors = {}
    for name, values in checkpoint.tensors.items():
        if is_gpt2 and ".c_" in name:
            values = values.T
        if "q_proj" in name or "k_proj" in name:
            heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
            values = values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    return tensors


def as_gguf(checkpoint):
    """The F32 conversion of a tiny.llama(), without the keys that only describe it."""
    config, bpe = checkpoint.config, checkpoint.tokenizer["model"]
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    tokens = sorted(bpe["vocab"], key=bpe["vocab"].get)
    types = [TokenType.CONTROL if token in tiny.MARKERS else TokenType.NORMAL for token in tokens]
    keys = {
        "general.architecture": ("str", "llama"),
        "llama.block_count": ("u32", config["num_hidden_layers"]),
        "llama.context_length": ("u32", config["max_position_embeddings"]),
        "llama.embedding_length": ("u32", config["hidden_size"]),
        "llama.feed_forward_length": ("u32", config["intermediate_size"]),
        "llama.attention.head_count": ("u32", config["num_attention_heads"]),
        "llama.attention.head_count_kv": ("u32", config["num_key_value_heads"]),
        "llama.attention.key_length": ("u32", head),
        "llama.attention.value_length": ("u32", head),
        "llama.attention.layer_norm_rms_epsilon": ("f32", float(np.float32(config["rms_norm_eps"]))),
        "llama.rope.dimension_count": ("u32", head),
        "llama.rope.freq_base": ("f32", config["rope_theta"]),
        "tokenizer.ggml.model": ("str", "gpt2"),
        "tokenizer.ggml.pre": ("str", "gpt-2"),
        "tokenizer.ggml.tokens": ("str", tokens),
        "tokenizer.ggml.token_type": ("i32", types),
        "tokenizer.ggml.merges": ("str", [" ".join(pair) for pair in bpe["merges"]]),
        "tokenizer.ggml.bos_token_id": ("u32", 1),
        "tokenizer.ggml.eos_token_id": ("u32", 2),
        "tokenizer.ggml.add_bos_token": ("bool", False),
        "tokenizer.ggml.add_eos_token": ("bool", False),
    }
    if template := checkpoint.tokenizer_config.get("chat_template"):
        keys["tokenizer.chat_template"] = ("str", template)
    tensors = {name: Tensor.of(np.float32(values)) for name, values in expected_tensors(checkpoint).items()}
    return File(keys, tensors)


def assert_same_model(path, wanted, tolerance=0):
    """The file has the keys of `wanted`, with their types, and just its tensors, within a relative RMS error."""
    keys, tensors = File.read_strictly(path).keys, values_of(path)
    assert {key: keys.get(key) for key in wanted.keys} == wanted.keys
    assert tensors.keys() == wanted.tensors.keys()
    for name, tensor in wanted.tensors.items():
        values, truth = np.float64(tensors[name]), np.frombuffer(tensor.data, np.float32)
        assert values.shape == tensor.shape[::-1], name
        assert np.linalg.norm(values.ravel() - truth) <= tolerance * np.linalg.norm(truth), name

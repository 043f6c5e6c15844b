"""Checkpoints with the shapes of released models and random weights, for scripts/bench. They need no download."""

import json
import math
import random
import re
import struct
from collections import Counter
from pathlib import Path
from typing import Any

Config = dict[str, Any]

COMMON: Config = {"hidden_act": "silu", "head_dim": 128, "num_attention_heads": 32, "tie_word_embeddings": False}
COMMON |= {"max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 500000.0, "eos_token_id": 0}
LLAMA_3_8B = COMMON | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 128256}
LLAMA_3_8B |= {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
QWEN3_30B_A3B = COMMON | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "vocab_size": 151936}
QWEN3_30B_A3B |= {"hidden_size": 2048, "intermediate_size": 6144, "num_key_value_heads": 4, "norm_topk_prob": True}
QWEN3_30B_A3B |= {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}

USUAL_TOKENS = 47_300  # About what released tokenizers make of calibration.txt.
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
THE_SAME_IN_PYTHON = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|(?:[^\r\n\w]|_)?[^\W\d_]+|\d{1,3}| ?(?:[^\s\w]|_)+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PIECE = 1 << 19  # Values that are written at once.


def shapes_of(config: Config) -> dict[str, tuple[int, ...]]:
    width, head, experts = config["hidden_size"], config["head_dim"], config.get("num_experts", 0)
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    inner = config["moe_intermediate_size" if experts else "intermediate_size"]
    layer: dict[str, tuple[int, ...]] = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    layer |= {"self_attn.q_proj": (queries, width), "self_attn.o_proj": (width, queries)}
    layer |= {"self_attn.k_proj": (keys, width), "self_attn.v_proj": (keys, width)}
    for block in [f"mlp.experts.{i}" for i in range(experts)] or ["mlp"]:
        layer |= {f"{block}.gate_proj": (inner, width), f"{block}.up_proj": (inner, width)}
        layer[f"{block}.down_proj"] = (width, inner)
    if experts:
        layer |= {"mlp.gate": (experts, width), "self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    table = (config["vocab_size"], width)
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (width,), "lm_head.weight": table}
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}.weight": shape for name, shape in layer.items()}
    return shapes


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


def write_weights(path: Path, config: Config) -> None:
    """Matrices are made of overlapping pieces of one normal sample, since drawing billions would take minutes."""
    generator, shapes = random.Random(0), shapes_of(config)
    values = [bf16(generator.gauss(0, config["hidden_size"] ** -0.5)) for _ in range(1 << 16)]
    # In small parts, since the programs that this script starts inherit its peak of memory.
    sample = memoryview(b"".join(b"".join(generator.choices(values, k=PIECE // 64)) for _ in range(4 * 64)))
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            count = math.prod(shape)
            for done in range(0, count, PIECE):
                first, size = generator.randrange(3 * PIECE), min(PIECE, count - done)
                file.write(sample[2 * first : 2 * (first + size)] if len(shape) > 1 else bf16(1) * size)


def tokenizer_for(text: str) -> Config:
    """The text's commonest words are tokens, and the others are spelt in bytes."""
    hidden = [*range(33), *range(127, 161), 173]
    letters = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    tokens, length = ["<|end_of_text|>", *letters, "th"], len(text.encode())
    for word, count in Counter(found.encode() for found in re.findall(THE_SAME_IN_PYTHON, text)).most_common():
        if length > USUAL_TOKENS:
            tokens.append("".join(letters[byte] for byte in word))
            length -= count * (len(word) - 1)
    vocabulary = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    split = {"type": "Split", "pattern": {"Regex": LLAMA_3_WORDS}, "behavior": "Isolated", "invert": False}
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    return {
        "added_tokens": [{"id": 0, "content": tokens[0], "special": True, "normalized": False}],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, to_bytes]},
        "decoder": to_bytes,
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocabulary, "merges": ["t h"]},
    }


def write_checkpoint(folder: Path, config: Config, text: Path) -> None:
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_for(text.read_text(encoding="utf-8"))))
    write_weights(folder / "model.safetensors", config)

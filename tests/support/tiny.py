"""Tiny seeded checkpoints in the Hugging Face layout. Change any part, then save."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from support.programs import ROOT

TEXT = ROOT / "imatrix/texts/verification.txt"
VOCABULARY = 600
MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}  # For llama(), if K-quants play no part.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 96,
}


@cache
def _trained_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train([str(TEXT)], trainer)
    return tokenizer.to_str()


@dataclass
class Checkpoint:
    config: dict
    tensors: dict
    tokenizer: dict = field(default_factory=lambda: json.loads(_trained_tokenizer()))
    tokenizer_config: dict = field(default_factory=lambda: {"bos_token": MARKERS[1], "eos_token": MARKERS[2]})

    def encode(self, text):
        return Tokenizer.from_str(json.dumps(self.tokenizer)).encode(text).ids

    def save(self, name="model"):
        folder = Path(name)
        folder.mkdir(parents=True)
        for stem in ("config", "tokenizer", "tokenizer_config"):
            (folder / f"{stem}.json").write_text(json.dumps(getattr(self, stem)))
        save_file(self.tensors, folder / "model.safetensors", metadata={"format": "pt"})
        return folder

    def save_in_shards(self, name="model"):
        folder = self.save(name)
        (folder / "model.safetensors").unlink()
        homes = {tensor: SHARDS[2 * i // len(self.tensors)] for i, tensor in enumerate(self.tensors)}
        for shard in SHARDS:
            save_file({tensor: self.tensors[tensor] for tensor in homes if homes[tensor] == shard}, folder / shard)
        index = {
            "metadata": {"total_size": sum(values.nbytes for values in self.tensors.values())},
            "weight_map": homes,
        }
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
        return folder


def _random_tensors(shapes, seed):
    """Norms lie near one and biases are not zero, so that leaving either out shows."""
    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32)
        if len(shape) == 2:
            tensors[name] = values * np.float32(min(shape) ** -0.5)
        else:
            tensors[name] = values / 8 + np.float32(name.endswith("weight"))
    return tensors


def llama(seed=0, **settings):
    """`settings` go into config.json, and the tensors are shaped to match."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_act": "silu",
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5,
        "rope_theta": 50000.0,
        "tie_word_embeddings": False,
        "vocab_size": VOCABULARY,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | settings
    width, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or width // config["num_attention_heads"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    for i in range(config["num_hidden_layers"]):
        for part, shape in layer.items():
            shapes[f"model.layers.{i}.{part}.weight"] = shape
            if part.endswith("proj") and config.get("mlp_bias" if part.startswith("mlp") else "attention_bias"):
                shapes[f"model.layers.{i}.{part}.bias"] = shape[:1]
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    return Checkpoint(config, _random_tensors(shapes, seed))


def gpt2(seed=0, **settings):
    config = {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "n_embd": 96,
        "n_head": 4,
        "n_layer": 2,
        "n_positions": 256,
        "layer_norm_epsilon": 1e-5,
        "vocab_size": VOCABULARY,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | settings
    width = config["n_embd"]
    inner = config.get("n_inner") or 4 * width
    layer = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, inner),
        "mlp.c_proj": (inner, width),
    }
    parts = {f"h.{i}.{part}": shape for i in range(config["n_layer"]) for part, shape in layer.items()}
    shapes = {"wte.weight": (config["vocab_size"], width), "wpe.weight": (config["n_positions"], width)}
    for part, shape in (parts | {"ln_f": (width,)}).items():
        shapes |= {f"{part}.weight": shape, f"{part}.bias": shape[-1:]}
    return Checkpoint(config, _random_tensors({f"transformer.{k}": v for k, v in shapes.items()}, seed))


def lifelike(checkpoint):
    """Gives a checkpoint what calibration feeds on: inputs of unequal size, that are correlated."""
    random = np.random.default_rng(1)
    for name, tensor in checkpoint.tensors.items():
        if tensor.ndim == 1 and name.endswith("weight"):
            tensor *= random.lognormal(-0.3, 0.6, tensor.shape).astype(np.float32)
        elif tensor.ndim == 2:
            left, right = (random.standard_normal((size, 24), np.float32) for size in tensor.shape)
            tensor += left @ right.T * (tensor.std() / 24**0.5)
            tensor *= np.float32(0.6)
    return checkpoint


def always_predicting(logits):
    """A model whose logits are these, by token, whatever it has seen. Other tokens are out of reach."""
    checkpoint = llama(**SMALL, num_hidden_layers=1, max_position_embeddings=2048)
    for name, values in checkpoint.tensors.items():
        values[:] = -0.0 if "proj" in name else 1  # Zero bytes would look like an unfinished download.
    head = checkpoint.tensors["lm_head.weight"]
    head[:] = np.array([logits.get(token, -200) for token in range(len(head))])[:, None] / head.shape[1]
    return checkpoint


def reciting(*pieces, after=5):
    """A model that answers the token `after` with these tokens, given by id or as one byte, and then stops."""
    checkpoint = always_predicting({})
    vocabulary, hidden = checkpoint.tokenizer["model"]["vocab"], [*range(33), *range(127, 161), 173]
    ids = [
        p if isinstance(p, int) else vocabulary[chr(256 + hidden.index(p[0]) if p[0] in hidden else p[0])]
        for p in pieces
    ]
    embedding, head = (checkpoint.tensors[f"{name}.weight"] for name in ("model.embed_tokens", "lm_head"))
    head[:] = -0.0
    for place, (token, following) in enumerate(zip([after, *ids], [*ids, 2], strict=True)):
        embedding[token], head[following, place] = np.eye(64)[place], 20
    return checkpoint.save()

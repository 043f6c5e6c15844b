"""Every mix gives each tensor the type that llama-quantize gives it."""

import re

import numpy as np
import pytest

from support.models import MIXES, types_of, write_imatrix, write_sparse
from support.programs import llama, report

pytestmark = pytest.mark.real

SHAPES = {
    "four queries a key": {"layers": 32, "kv_heads": 2},
    "two queries a key, tied": {"layers": 13, "kv_heads": 4, "tied": True},
    "rows of 576, tied": {"layers": 30, "kv_heads": 2, "width": 576, "tied": True},
    "80 layers": {"layers": 80, "kv_heads": 1},
    "80 layers, ungrouped": {"layers": 80},
    "8 experts": {"layers": 16, "kv_heads": 2, "experts": 8},
    "4 experts": {"layers": 9, "kv_heads": 2, "experts": 4},
    "falcon": {"layers": 32, "architecture": "falcon"},
    "deci, 80 layers": {"layers": 80, "architecture": "deci"},
    "olmo, 80 layers": {"layers": 80, "architecture": "olmo"},
    "jais2, 68 layers": {"layers": 68, "architecture": "jais2"},
    "latent values": {"layers": 16, "rename": ("attn_v", "attn_kv_b")},
    "an encoder's names": {"layers": 16, "rename": ("^blk", "enc.blk")},
    "some layers without a feed-forward": {"layers": 32, "rename": (r"([0-9]*[0-5]).ffn_", r"\1.ssm_")},
    "gpt2": {"layers": 12, "architecture": "gpt2", "tied": True},
}


def shaped(layers, kv_heads=8, width=256, tied=False, experts=0, architecture="llama", rename=("^$", ""), more=None):
    settings = {"block_count": layers, "context_length": 64, "embedding_length": width, "feed_forward_length": 512}
    settings |= {"attention.head_count": 8, "attention.head_count_kv": kv_heads}
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    shapes = {"token_embd": (width, 64), "output_norm": (width,)} | ({} if tied else {"output": (width, 64)})
    shapes |= more or {}
    layer = {"attn_norm": (width,), "attn_output": (width, width), "ffn_norm": (width,)}
    layer |= {f"ffn_up{suffix}": (width, 512, *stack), f"ffn_down{suffix}": (512, width, *stack)}
    if architecture == "gpt2":
        shapes["position_embd"] = (width, 64)
        layer["attn_qkv"] = (width, 3 * width)
    else:
        layer |= {"attn_q": (width, width), f"ffn_gate{suffix}": (width, 512, *stack)}
        layer |= {f"attn_{part}": (width, width // 8 * kv_heads) for part in "kv"}
    if experts:
        settings |= {"expert_count": experts, "expert_used_count": 2}
        layer["ffn_gate_inp"] = (width, experts)
    shapes |= {f"blk.{i}.{part}": shape for i in range(layers) for part, shape in layer.items()}
    keys = {"general.architecture": ("str", architecture)}
    keys |= {f"{architecture}.{name}": ("u32", value) for name, value in settings.items()}
    keys |= {f"{architecture}.attention.layer_norm{kind}_epsilon": ("f32", 1e-5) for kind in ("", "_rms")}
    return write_sparse(keys, {re.sub(*rename, name) + ".weight": shape for name, shape in shapes.items()})


def assert_same_types(model, mix, *options):
    done = llama("quantize", "--dry-run", *options, model, mix)
    rows = re.findall(r"\] (\S+) +- \[.*?type = +(\w+),.*?(?:\((\w+)\))?$", done.stdout + done.stderr, re.MULTILINE)
    theirs = [(name, (after or before).upper()) for name, before, after in rows]
    ours = report("quantize", "--dry-run", *options, model, mix)["tensors"]
    assert [(tensor["name"], tensor["type"]) for tensor in ours] == theirs, mix


@pytest.mark.parametrize("has_imatrix", [False, True], ids=["plain", "imatrix"])
@pytest.mark.parametrize("shape", SHAPES)
def test_mixes(shape, has_imatrix):
    model = shaped(**SHAPES[shape])
    covered = next(name for name in types_of(model) if "attn_output" in name)
    imatrix = write_imatrix({covered: np.ones(SHAPES[shape].get("width", 256))})
    for mix in MIXES:
        if mix == "Q1_0" and SHAPES[shape].get("width", 256) % 128:
            continue  # llama-quantize has no type to stand in.
        assert_same_types(model, mix, *["--imatrix", imatrix] * has_imatrix)


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(
    "options",
    [
        ["--pure"],
        ["--leave-output-tensor"],
        ["--output-tensor-type", "q8_0"],
        ["--token-embedding-type", "q5_0"],
        ["--token-embedding-type", "q5_0", "--output-tensor-type", "q8_0"],
        ["--tensor-type", r"blk\.[0-3]\.attn_q=q8_0", "--tensor-type", "attn_q=q5_k"],
    ],
    ids=" ".join,
)
def test_options(options, tied):
    assert_same_types(shaped(8, kv_heads=2, tied=tied, more={"per_layer_token_embd": (512, 64)}), "Q4_K_M", *options)

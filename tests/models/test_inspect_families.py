"""--check, --memory, diff and pruning on every family."""

import re
from dataclasses import replace
from math import prod

import numpy as np
import pytest

from support import families, tiny
from support.container import F16, File, Tensor
from support.logits import dumped
from support.models import converted, quantized
from support.programs import llama, report, run

TEXT = ["--run", "-c", 16, "--chunks", 1]


def ones(*shape):
    return Tensor(shape, np.ones(prod(shape), np.float32).tobytes())


def in_llama_cpp(path, family, *options):
    program = ["embedding"] if family in families.ENCODERS else ["completion", "-n", 1, "-no-cnv"]
    return llama(*program, "-m", path, "-p", "abc", "-t", 1, "--no-warmup", "-fit", "off", *options, status=None)


@pytest.mark.quick
@pytest.mark.parametrize("family", families.NAMES)
def test_a_good_file_has_no_finding_and_a_damaged_layer_is_found(family):
    path = converted(families.checkpoint(family))
    assert run("inspect", path, "--check").stdout == "no faults\n"
    assert len(run("inspect", path).stdout.splitlines()) < 32
    model = File.read(path)
    name = [name for name in model.tensors if re.match(r"blk\.[01]\.ffn_down(_exps)?\.weight", name)][-1]
    model.tensors[name] = replace(model.tensors[name], data=bytes(len(model.tensors[name].data)))
    found = report("diff", "model", model.write("damaged.gguf"), *TEXT, status=1)
    assert (found["keys"], found["tensors"][0]["name"], found["first_divergent_layer"]) == ([], name, int(name[4]))
    assert found["kld_mean"] > 0 if family in families.DECODERS else found["cosine_mean"] < 1


@pytest.mark.parametrize(
    "family", ["gemma3", "gemma4-moe-vision", "gpt-oss", "mixtral", "nemotron-h", "phi3", "qwen35-moe-stacked"]
)
def test_a_folded_file_compares_as_the_same_model(family):
    folder = tiny.lifelike(families.checkpoint(family)).save()
    found = report(
        "diff", folder, quantized(folder, "Q5_1", "--calibrate", "--fold", "-c", 64, "--chunks", 2), status=1
    )
    assert any("unfolded" in tensor for tensor in found["tensors"])
    for tensor in found["tensors"]:
        # Rows of queries and keys also take on each other's errors, where attention does not read them.
        most = 0.11 if re.search(r"attn_(q|k|qkv)\.weight", tensor["name"]) else 0.045
        assert tensor["relative_rmse"] <= most and "fault" not in tensor, tensor


def test_a_prediction_head_in_qwen3_next_is_not_run_and_needs_a_newer_llama_cpp():
    path = converted(families.checkpoint("qwen3-next-mtp"))
    model = File.read(path)
    model.tensors |= {name.replace("blk.2", "blk.3"): tensor for name, tensor in model.tensors.items()}
    model.tensors |= {f"blk.3.nextn.{norm}.weight": ones(96) for norm in ["enorm", "hnorm"]}
    model.tensors["blk.3.nextn.eh_proj.weight"] = ones(192, 96)
    model.keys |= {"qwen3next.block_count": ("u32", 4), "qwen3next.nextn_predict_layers": ("u32", 1)}
    model.keys["qwen3next.attention.recurrent_layers"][1].append(False)
    assert "newer than build 9222" in run("inspect", model.write("head.gguf"), "--check").stdout
    np.testing.assert_array_equal(dumped("head.gguf", families.TOKENS), dumped(path, families.TOKENS))


def without(name):
    return lambda model: (model.keys if name in model.keys else model.tensors).pop(name)


def retyped(name, kind):
    return lambda model: model.keys.update({name: (kind, model.keys[name][1])})


def shortened(name):
    return lambda model: model.keys[name][1].pop()


def added(name, *shape):
    return lambda model: model.tensors.update({name: ones(*shape)})


def halved(name):
    def change(model):
        old = model.tensors[name]
        model.tensors[name] = Tensor(old.shape, np.frombuffer(old.data, np.float32).astype(np.float16).tobytes(), F16)

    return change


def fused(whole, *parts, keep=0):
    def change(model):
        shapes = [model.tensors[f"blk.0.{part}.weight"].shape for part in parts]
        for part in parts[keep:]:
            del model.tensors[f"blk.0.{part}.weight"]
        model.tensors[f"blk.0.{whole}.weight"] = ones(shapes[0][0], sum(s[1] for s in shapes), *shapes[0][2:])

    return change


QKV = ("attn_qkv", "attn_q", "attn_k", "attn_v")
BREAKS = [
    ("bert", halved("token_types.weight")),
    ("gemma2", retyped("gemma2.attn_logit_softcapping", "f64")),
    ("gemma2", without("blk.1.post_ffw_norm.weight")),
    ("gemma3", retyped("gemma3.attention.sliding_window_pattern", "i32")),
    ("gemma4", without("gemma4.embedding_length_per_layer_input")),
    ("gemma4", shortened("gemma4.attention.sliding_window_pattern")),
    ("gemma4", shortened("gemma4.feed_forward_length")),
    ("gpt-oss", without("gpt-oss.attention.sliding_window")),
    ("gpt-oss", halved("blk.0.ffn_up_exps.bias")),
    ("granite", retyped("granite.logit_scale", "f64")),
    ("mixtral", without("llama.expert_used_count")),
    ("phi3", added("blk.0.attn_q.bias", 64)),
    ("qwen3", fused(*QKV, keep=1)),
    ("qwen3", added("blk.0.attn_norm.scale", 1)),
    ("qwen3-moe", fused("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")),
    ("qwen3-next-mtp", without("blk.0.attn_gate.weight")),
    ("qwen35", without("qwen35.rope.dimension_sections")),
    ("qwen35", shortened("qwen35.rope.dimension_sections")),
    ("qwen35", halved("blk.0.ssm_conv1d.weight")),
]
OTHER_FORMS = [
    ("qwen3", fused(*QKV)),
    ("qwen3-next-mtp", fused("ssm_in", "attn_qkv", "attn_gate")),
    ("llama3", added("blk.0.attn_q.scale", 1)),
    ("qwen2", added("output.bias", 600)),
    ("qwen35-moe-stacked", fused("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")),
    ("qwen35-moe-stacked", halved("blk.0.ffn_gate_inp_shexp.weight")),
]


@pytest.mark.parametrize("judged", [False, pytest.param(True, marks=pytest.mark.real)])
@pytest.mark.parametrize(("family", "change"), BREAKS + OTHER_FORMS)
def test_the_verdict(family, change, judged):
    model, is_broken = File.read(converted(families.checkpoint(family))), (family, change) in BREAKS
    change(model)
    run("inspect", model.write("changed.gguf"), "--check", status=int(is_broken))
    assert not judged or (in_llama_cpp("changed.gguf", family).returncode != 0) == is_broken


@pytest.mark.real
@pytest.mark.parametrize("family", ["llama3", "gemma3", "gemma4", "gpt-oss", "qwen35", "qwen35-mtp-vision"])
def test_the_cache_is_as_large_as_in_llama_cpp(family):
    path = converted(families.checkpoint(family))
    log = in_llama_cpp(path, family, "-c", 30000, "-v").stderr
    found = report("inspect", path, "--memory", "-c", 30000)["memory"]
    for key, label in {"kv_cache": "llama_kv_cache", "recurrent_state": "llama_memory_recurrent"}.items():
        sizes = re.findall(rf"{label}: size = +([\d.]+) MiB", log)
        assert found[key] / 2**20 == pytest.approx(sum(map(float, sizes)), abs=0.011)


@pytest.mark.real
@pytest.mark.parametrize(("family", "layers"), [("llama3", "0"), ("mixtral", "1"), ("qwen35-mtp-vision", "3")])
def test_llama_cpp_runs_a_pruned_model(family, layers):
    run("edit", converted(families.checkpoint(family)), "--prune-layers", layers, "--force")
    assert in_llama_cpp("model.gguf", family).returncode == 0

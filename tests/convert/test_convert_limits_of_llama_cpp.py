"""Where llama.cpp cannot follow a checkpoint, ggufkit's programs do, and a file declares less or is refused."""

import numpy as np
import pytest

from support import families, tiny
from support.container import File, Tensor
from support.logits import dumped, listed, llama_perplexity
from support.models import converted, keys_of, values_of
from support.programs import refusal, report, run

WINDOW = 16
QWEN = {"use_sliding_window": True, "sliding_window": WINDOW}
SLIDING, FULL = "sliding_attention", "full_attention"


def by_transformers(folder):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        return model(torch.tensor([families.TOKENS])).logits[0].numpy()


def context_of(model):
    keys = keys_of(model)
    return keys[f"{keys['general.architecture']}.context_length"]


@pytest.mark.real
@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mistral", {"sliding_window": WINDOW}),
        ("mistral", {"sliding_window": WINDOW, "layer_types": [FULL, SLIDING]}),
        ("mixtral", {"sliding_window": WINDOW}),
        ("phi3", {"sliding_window": WINDOW}),
        ("qwen2-yarn", QWEN | {"max_window_layers": 1}),
        ("qwen3", QWEN | {"layer_types": [SLIDING, FULL]}),
        ("qwen3-moe", QWEN),
        ("smollm3", QWEN),
    ],
)
def test_a_window_is_run_in_the_checkpoint_and_is_the_context_of_the_file(name, settings):
    model, wanted = converted(families.checkpoint(name, **settings)), by_transformers("model")
    np.testing.assert_allclose(dumped("model", families.TOKENS), wanted, atol=2e-4)
    assert context_of(model) == WINDOW
    np.testing.assert_allclose(dumped(model, families.TOKENS[:WINDOW]), wanted[:WINDOW], atol=2e-4)


@pytest.mark.parametrize(
    "settings",
    [{"sliding_window": WINDOW}, QWEN, QWEN | {"layer_types": [FULL, FULL]}, QWEN | {"sliding_window": 4096}],
)
def test_a_window_that_is_never_met_leaves_the_context(settings):
    assert context_of(converted(families.checkpoint("qwen2", **settings))) == 640


def test_a_checkpoint_generates_past_its_window():
    folder = families.checkpoint("mistral", sliding_window=WINDOW).save()
    reply = report("run", folder, "--tokens", listed(families.TOKENS), "-n", 8, "--temp", 0)["tokens"]
    assert reply == dumped(folder, families.TOKENS + reply)[len(families.TOKENS) - 1 :][:8].argmax(1).tolist()


def test_a_quantized_file_declares_the_window_too_unless_told_otherwise():
    folder = families.checkpoint("mistral", sliding_window=WINDOW).save()
    run("quantize", folder, "calibrated.gguf", "Q8_0", "--calibrate", "--chunks", 1, "-c", 64)
    run("convert", folder, "-o", "long.gguf", "--set", "llama.context_length=640")
    assert (context_of("calibrated.gguf"), context_of("long.gguf")) == (WINDOW, 640)


def test_such_a_file_goes_back_into_its_checkpoint():
    model = converted(families.checkpoint("mistral", sliding_window=WINDOW))
    run("convert", model, "--to-hf", "--like", "model", "-o", "back")
    np.testing.assert_array_equal(dumped("back", families.TOKENS), dumped("model", families.TOKENS))


@pytest.mark.real
@pytest.mark.sanitized
def test_a_scale_of_attention_that_has_no_key():
    folder = families.checkpoint("gemma2", query_pre_attn_scalar=28).save()
    np.testing.assert_allclose(dumped(folder, families.TOKENS), by_transformers(folder), atol=2e-4)
    assert all(words in refusal("convert", folder) for words in ("set the field to 32", "--allow-inexact"))
    run("convert", folder, "-o", "out.gguf", "--allow-inexact")
    found = families.digest(dumped("out.gguf", families.TOKENS))
    np.testing.assert_allclose(found, families.expected("gemma2"), atol=1e-4)


def test_shared_keys_that_llama_cpp_would_take_from_the_wrong_layer():
    checkpoint = families.checkpoint("gemma4", layer_types=[SLIDING, FULL, SLIDING, SLIDING, FULL])
    swap = {".layers.1.": ".layers.2.", ".layers.2.": ".layers.1."}
    checkpoint.tensors = {
        next((name.replace(a, b) for a, b in swap.items() if a in name), name): values
        for name, values in checkpoint.tensors.items()
    }
    folder = checkpoint.save()
    assert "num_kv_shared_layers" in refusal("convert", folder)
    run("run", folder, "--tokens", 5, "-n", 1)


def with_experts_in_their_other_form(model):
    file, values = File.read(model), values_of(model)
    for layer in {name.split(".")[1] for name in values if "_exps." in name}:
        gate, up, both = (f"blk.{layer}.ffn_{part}_exps.weight" for part in ("gate", "up", "gate_up"))
        if file.tensors.pop(both, None):
            file.tensors[gate], file.tensors[up] = map(Tensor.of, np.split(values[both], 2, 1))
        else:
            del file.tensors[gate], file.tensors[up]
            file.tensors[both] = Tensor.of(np.concatenate([values[gate], values[up]], 1))
    return file.write("other.gguf")


@pytest.mark.real
@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["qwen35-moe-stacked", "gemma4-moe-vision"])
def test_experts_with_gate_and_up_fused_or_apart(name):
    model = with_experts_in_their_other_form(converted(families.checkpoint(name)))
    np.testing.assert_allclose(families.digest(dumped(model, families.TOKENS)), families.expected(name), atol=1e-4)
    ours = report("perplexity", model, "-f", tiny.TEXT, "-c", 256, "--chunks", 1)["perplexity"]
    assert llama_perplexity(model, tiny.TEXT, 256, 1, "-t", 1)[0] == pytest.approx(ours, rel=1e-3)
    options = ["--bpw", 8.5, "--chunks", 1, "-c", 128, "--fold", "--verify-chunks", 1]
    assert report("quantize", model, "out.gguf", *options)["kld_median"] < 0.01
    run("convert", model, "--to-hf", "--like", "model", "-o", "back")
    np.testing.assert_allclose(families.digest(dumped("back", families.TOKENS)), families.expected(name), atol=1e-4)

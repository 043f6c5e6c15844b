"""Mixtures of experts: statistics for each expert, and those that a text never reaches."""

from pathlib import Path

import numpy as np
import pytest

from support import families, tiny
from support.logits import dumped
from support.models import bytes_of, converted, quantized, values_of
from support.programs import report, run

SHUNNED = 3
TEXT = ["--chunks", 4, "-c", 256]


def with_bias(bias, name):
    """gpt-oss, whose router has a bias that can keep tokens from one expert, or send them all to it."""
    checkpoint = tiny.lifelike(families.checkpoint("gpt-oss"))
    for layer in range(2):
        checkpoint.tensors[f"model.layers.{layer}.mlp.router.bias"][SHUNNED] = bias
    return converted(checkpoint, name=name)


def test_coverage_is_reported():
    done = run("imatrix", with_bias(-1e4, "model"), *TEXT)
    assert "reached 8 of the layers' 10 experts" in done.stderr
    assert f"the fewest, 0, went to expert {SHUNNED} of layer 0" in done.stderr

    experts = report("imatrix", "--in-file", "imatrix.gguf", "-o", "copy.gguf")["experts"]
    assert (experts["count"], experts["unreached"]) == (10, 2)
    for layer in experts["layers"]:
        counts = values_of("imatrix.gguf")[f"blk.{layer['layer']}.ffn_up_exps.weight.counts"]
        assert layer["tokens"] == counts.ravel().tolist()
        assert sum(layer["tokens"]) == 2 * 4 * 256


@pytest.mark.parametrize("method", [["--imatrix", "imatrix.gguf"], ["--calibrate", *TEXT]])
def test_an_unreached_expert_is_rounded_better_than_without_statistics(method):
    shunning, favouring = with_bias(-1e4, "shunning"), with_bias(1e4, "favouring")
    run("imatrix", shunning, *TEXT)
    source, wanted = values_of(shunning), dumped(favouring, families.TOKENS * 4)

    def error_once_used(*options):
        only_experts = ["--tensor-type", "_exps=q4_0", *options]
        done = run("quantize", *only_experts, shunning, "out.gguf", "F32", "--force")
        assert not options or "2 got no token" in done.stderr
        data = Path("out.gguf").read_bytes()
        for name in (f"blk.{layer}.ffn_gate_inp.bias" for layer in range(2)):
            data = data.replace(source[name].tobytes(), values_of(favouring)[name].tobytes())
        Path("used.gguf").write_bytes(data)
        return np.mean((dumped("used.gguf", families.TOKENS * 4, "--exact") - wanted) ** 2)

    assert error_once_used(*method) < 0.9 * error_once_used()


@pytest.mark.parametrize("options", [["Q8_0"], ["Q4_0", "--calibrate", "--fold", *TEXT], ["--bpw", 6, *TEXT]])
def test_mxfp4_experts_stay_as_they_are(options):
    model = quantized(converted(families.checkpoint("gpt-oss")), "F32", "--tensor-type", "_exps=mxfp4", name="fp4.gguf")
    done = run("quantize", model, "out.gguf", *options, "--verify-chunks", 1, "--max-kld", 0.1)
    assert "6 tensors of experts are MXFP4 already" in done.stderr
    before, after = bytes_of(model), bytes_of("out.gguf")
    assert {name for name in before if "_exps" in name} <= {name for name in before if before[name] == after[name]}
    assert len(after["blk.0.attn_q.weight"]) < len(before["blk.0.attn_q.weight"])

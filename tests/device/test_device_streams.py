"""Where a GPU keeps weights and states, which depends on its memory, changes no result."""

from pathlib import Path

import numpy as np
import pytest

from support import families, tiny
from support.programs import report

pytestmark = pytest.mark.device


def with_wide_experts(times):
    checkpoint = families.checkpoint("qwen3-moe")
    checkpoint.config["moe_intermediate_size"] *= times
    for name, values in checkpoint.tensors.items():
        if ".experts." in name:
            checkpoint.tensors[name] = np.tile(values, (1, times) if "down_proj" in name else (times, 1))
    return checkpoint.save()


def test_experts_that_do_not_fit_cross_once_for_all_batches(device):
    """Two batches meet a layer that is larger than the GPU's free memory."""
    model = with_wide_experts(32)
    job = [model, "-f", tiny.TEXT, "-c", 64, "--chunks", 66, "--device", device]
    roomy = report("imatrix", *job, "-o", "roomy.gguf")["device"]
    weights = sum(path.stat().st_size for path in Path(model).glob("*.safetensors"))
    memory = roomy["peak_bytes"] - weights // 10
    tight = report("imatrix", *job, "-o", "tight.gguf", env={"GGUF_GPU_MEMORY": f"{memory // 1024}K"})["device"]
    assert Path("tight.gguf").read_bytes() == Path("roomy.gguf").read_bytes()
    assert tight["peak_bytes"] <= memory
    assert tight["bytes_sent"] < roomy["bytes_sent"] + weights  # The states cross instead, for each expert.


def test_ranking_layers(device):
    job = [families.checkpoint("llama3").save(), "--rank-layers", "-f", tiny.TEXT, "-c", 48, "--chunks", 3]
    cpu, gpu = (report("imatrix", *job, "--device", name)["layers"] for name in ["cpu", device])
    for ours, expected in zip(gpu, cpu, strict=True):
        assert ours == pytest.approx(expected, rel=0.01)

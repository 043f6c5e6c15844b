"""What layers of Llama-3-8B's width cost on a GPU, counted on a stand-in that does no arithmetic."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.gpu_faults import with_cuda_stand_in
from support.programs import BUILD, ROOT

pytestmark = pytest.mark.device

WIDTH, INNER, KEYS, TOKENS = 4096, 14336, 1024, 92 * 512
WEIGHTS = WIDTH * (2 * WIDTH + 2 * KEYS + 3 * INNER)


def counts_of(layers, models):
    folder = Path(f"{layers}")
    folder.mkdir()
    config = models.LLAMA_3_8B | {"num_hidden_layers": layers, "vocab_size": 8192}
    models.write_checkpoint(folder, config, ROOT / "imatrix/texts/calibration.txt")
    command = [BUILD / "tests/quantize_unchecked", folder, folder / "out.gguf", "Q4_K_M", "--calibrate"]
    command += ["--chunks", str(TOKENS // 512)]
    card = with_cuda_stand_in(STAND_IN_MEGABYTES="80000", STAND_IN_MULTIPLIES="0")
    done = subprocess.run([*command, "--device", "cuda", "--json"], env=os.environ | card, capture_output=True)
    shutil.rmtree(folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["device"]


def test_a_layer_of_true_width(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import bench_models

    one, two = counts_of(1, bench_models), counts_of(2, bench_models)
    layer = {key: two[key] - one[key] for key in ("bytes_sent", "bytes_received", "launches", "product_flops")}
    assert two["peak_bytes"] < 4 << 30
    targets = 4 * WIDTH * (WIDTH + KEYS)  # Of queries and keys, which the host makes step by step.
    assert 2 * WEIGHTS <= layer["bytes_sent"] - targets < 2.05 * WEIGHTS, "the weights cross once, and little else"
    gradients = 4 * 3 * 512 * (WIDTH + KEYS)  # Of the same, for three chunks.
    assert layer["bytes_received"] - gradients < 1.3 * WEIGHTS, "a byte for each code, and the scales"
    assert layer["launches"] < 10_000
    running, statistics = 2 * WEIGHTS * TOKENS, (3 * WIDTH**2 + INNER**2) * TOKENS
    factoring = (3 * WIDTH**3 + INNER**3) / 3
    feedback = WIDTH * INNER**2 + (2 * WIDTH + 2 * KEYS + 2 * INNER) * WIDTH**2
    assert 1 <= layer["product_flops"] / (running + statistics + factoring + feedback) < 1.2

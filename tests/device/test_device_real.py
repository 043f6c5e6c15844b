"""A GPU's results on a released model."""

import pytest

from support import tiny
from support.programs import report, run

pytestmark = [pytest.mark.device, pytest.mark.real]


def test_six_layers_of_smollm(smollm, device):
    run("quantize", smollm, "six.gguf", "COPY", "--prune-layers", "6-29")
    job = ["Q4_0", "--calibrate", "-c", 256, "--chunks", 4, "--token-embedding-type", "BF16"]
    for name, output in [("cpu", "cpu.gguf"), (device, "gpu.gguf")]:
        run("quantize", "six.gguf", output, *job, "--device", name)
    scoring = ["--reference", "six.gguf", "-f", tiny.TEXT, "-c", 128]
    of_cpu, of_gpu = report("perplexity", "cpu.gguf", "gpu.gguf", *scoring, "--chunks", 32)["models"]
    assert of_gpu["kld_mean"] == pytest.approx(of_cpu["kld_mean"], rel=0.05)

    # On so few tokens, 8-bit activations alone set two instruction sets of one CPU over 1% apart.
    scoring += ["--chunks", 1, "--exact"]
    by_cpu, by_gpu = (report("perplexity", "cpu.gguf", *scoring, "--device", name) for name in ["cpu", device])
    for key in ["perplexity", "kld_mean"]:
        assert by_gpu[key] == pytest.approx(by_cpu[key], rel=1e-3)

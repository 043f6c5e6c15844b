"""A GPU's results on a released model."""

import pytest

from support import tiny
from support.programs import report, run

pytestmark = [pytest.mark.device, pytest.mark.real]


def test_six_layers_of_smollm(smollm, device):
    run("quantize", smollm, "six.gguf", "COPY", "--prune-layers", "6-29")
    for name, side in [("cpu", "cpu.gguf"), (device, "gpu.gguf")]:
        run("quantize", "six.gguf", side, "Q4_0", "--calibrate", "-c", 256, "--chunks", 4, "--device", name)

    def score(*arguments, chunks):
        return report(
            "perplexity", *arguments, "--reference", "six.gguf", "-f", tiny.TEXT, "-c", 128, "--chunks", chunks
        )

    of_cpu, of_gpu = score("cpu.gguf", "gpu.gguf", chunks=32)["models"]
    assert of_gpu["kld_mean"] == pytest.approx(of_cpu["kld_mean"], rel=0.05)
    by_cpu, by_gpu = (score("cpu.gguf", "--device", name, chunks=2) for name in ["cpu", device])
    for key in ["perplexity", "kld_mean"]:
        assert by_gpu[key] == pytest.approx(by_cpu[key], rel=0.01)

"""Rounding on a GPU, whose bands are written while the next ones are rounded."""

from pathlib import Path

import pytest

from support import tiny
from support.models import converted
from support.programs import refusal, report, run

pytestmark = pytest.mark.device

SHORT = ["--calibrate", "-c", 64, "--chunks", 4]
UP = "model.layers.0.mlp.up_proj.weight"


def test_each_of_several_outputs_is_the_file_of_a_job_of_its_own(device):
    """The first two share a factor, the third needs another, and the last none."""
    mixes, options = ["Q8_0", "Q4_0", "Q4_K_S", "F16"], [*SHORT, "--fold", "--device", device]
    model = converted(tiny.llama(num_hidden_layers=1))
    outputs = report("quantize", model, "-o", "out", ",".join(mixes), *options)["outputs"]
    for mix, output in zip(mixes, outputs, strict=True):
        run("quantize", model, "alone.gguf", mix, *options, "--force")
        assert Path(output["output"]).read_bytes() == Path("alone.gguf").read_bytes(), mix


@pytest.mark.parametrize(("factor", "note"), [(0, "holds only zeros"), (1e-12, "are too small for Q4_0")])
def test_a_matrix_of_zeros_gets_a_note(factor, note, device):
    checkpoint = tiny.llama(num_hidden_layers=1)
    checkpoint.tensors[UP] *= factor
    done = run("quantize", converted(checkpoint, "--outtype", "f32"), "out.gguf", "Q4_0", *SHORT, "--device", device)
    assert f"blk.0.ffn_up.weight {note}" in done.stderr


def test_a_weight_that_is_too_large_is_refused(device):
    checkpoint = tiny.llama(num_hidden_layers=1)
    checkpoint.tensors[UP][300, 7] = 1e7
    error = refusal("quantize", checkpoint.save(), "out.gguf", "Q4_0", *SHORT, "--device", device)
    assert "blk.0.ffn_up.weight" in error and "too large" in error

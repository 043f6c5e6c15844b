"""Weights that were trained for a block type, and stored as floats, keep their grid."""

import numpy as np
import pytest

from support import container, tiny
from support.models import converted, quantized, types_of, uneven_importance, values_of, write_imatrix
from support.programs import report, run

UP = "blk.0.ffn_up.weight"
SHORT = ["--calibrate", "-c", 128, "--chunks", 2]
Q4 = np.arange(-8, 8)
FP4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, -1, -2, -3, -4, -6, -8, -12])


def on_grid(shape, levels=Q4, block=32, scale=np.float16):
    """Scales have either sign, and many blocks leave the outer levels unused."""
    random = np.random.default_rng(shape)
    count = np.prod(shape) // block
    drawn = random.choice(levels, (count, block))
    drawn[abs(drawn) > random.choice(abs(levels), (count, 1))] = levels[abs(levels).argmin()]
    scales = scale(random.lognormal(-5, 0.7, (count, 1)) * random.choice([-1, 1], (count, 1)))
    return np.float32(drawn * np.float32(scales)).reshape(shape)


def power_of_two(values):
    return 2 ** np.round(np.log2(abs(values)))


def as_f16(values):
    return np.float32(np.float16(values))


def as_bf16(values):
    bits = np.float32(values).view(np.uint32)
    return (bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view(np.float32)


def encoded(values, kind, has_imatrix=False):
    keys = {"general.architecture": ("str", "llama")}
    model = container.File(keys, {UP: container.Tensor.of(values)}).write("model.gguf")
    options = ["--imatrix", write_imatrix(uneven_importance(model))] * has_imatrix
    run("convert", quantized(model, "F32", "--tensor-type", f"up={kind}", *options), "-o", "back.gguf", "--outtype=f32")
    return values_of("back.gguf")[UP]


@pytest.mark.parametrize("has_imatrix", [False, True], ids=["plain", "imatrix"])
@pytest.mark.parametrize(
    ("kind", "grid"),
    [
        *((kind, {}) for kind in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0")),
        *((kind, {"levels": np.arange(-1, 2), "block": 256}) for kind in ("TQ1_0", "TQ2_0")),
        ("Q2_0", {"levels": np.arange(-1, 3), "block": 64}),
        ("Q1_0", {"levels": np.array([-1, 1]), "block": 128}),
        ("MXFP4", {"levels": FP4, "scale": power_of_two}),
    ],
)
def test_exact_products_come_back_exactly(kind, grid, has_imatrix):
    values = on_grid((40, 512), **grid)
    assert np.array_equal(encoded(values, kind, has_imatrix), values)


@pytest.mark.parametrize(("stored", "scale"), [(as_f16, np.float16), (as_bf16, np.float16), (as_bf16, as_bf16)])
def test_rounded_products_round_to_the_same_again(stored, scale):
    values = stored(on_grid((200, 512), scale=scale))
    assert np.array_equal(stored(encoded(values, "Q4_0")), values)


def test_rows_off_the_grid_are_searched_and_spoil_no_others():
    values = on_grid((40, 512))
    off = np.isin(np.arange(40), [3, 4, 21])
    values[off, -32:] = np.random.default_rng(0).normal(0, 0.02, (3, 32))
    result = encoded(values, "Q4_0")
    assert np.array_equal(result[~off], values[~off])
    assert 0 < abs(result[off, -32:] - values[off, -32:]).max() < 0.01


@pytest.fixture
def trained():
    checkpoint = tiny.llama()
    for name, tensor in checkpoint.tensors.items():
        if tensor.ndim == 2:
            checkpoint.tensors[name] = on_grid(tensor.shape)
    return converted(checkpoint, "--outtype", "f32")


def test_calibration_leaves_them_alone(trained):
    assert "no scales are folded" in run("quantize", trained, "out.gguf", "Q4_0", "--pure", *SHORT, "--fold").stderr
    before, after = values_of(trained), values_of("out.gguf")
    assert all(np.array_equal(after[name], before[name]) for name in before)


def test_a_budget_finds_the_type_that_is_exact(trained):
    size = report("quantize", trained, "Q4_0", "--pure", "--dry-run")["bytes"]
    run("quantize", trained, "out.gguf", "--size", size + 1000, *SHORT)
    assert set(types_of("out.gguf").values()) == {"Q4_0", "F32"}


def test_a_type_that_loses_the_grid_is_told(trained):
    assert "1 tensor lies on the grid" in (told := run("quantize", trained, "Q4_0", "--dry-run").stderr)
    assert "output.weight would be exact as Q4_0" in told
    assert "grid" not in run("quantize", trained, "Q4_0", "--pure", "--dry-run").stderr
    assert "grid" not in run("quantize", converted(tiny.llama(), name="plain"), "Q4_K_M", "--dry-run").stderr

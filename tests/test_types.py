"""Every block type, against llama.cpp's decoders and encoders."""

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from support import container, ggml
from support.container import Tensor
from support.models import quantized, values_of

NAME = "blk.0.ffn_up.weight"
Q2_0, Q8_1 = 42, 9
KNOWN_TO_JUDGE = [
    kind.name for kind, (values, _) in GGML_QUANT_SIZES.items() if values > 1 and kind not in (Q2_0, Q8_1)
]


def model_of(tensor, name="model.gguf"):
    return container.File({"general.architecture": ("str", "llama")}, {NAME: tensor}).write(name)


def decoded_by_us(kind, blocks, values):
    model = model_of(Tensor((values, len(blocks)), blocks.tobytes(), int(kind)))
    return values_of(quantized(model, "F32", "--allow-requantize"))[NAME]


@pytest.mark.parametrize("name", KNOWN_TO_JUDGE)
def test_random_bytes_decode_to_the_same_bits(name):
    """There are enough blocks to meet every entry of a codebook."""
    kind = GGMLQuantizationType[name]
    values, size = GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(0, 256, (2000, size), np.uint8)
    with np.errstate(invalid="ignore"):
        blocks = blocks[(np.abs(ggml.decode(name, blocks)) < 1e30).all(axis=1)]
    assert decoded_by_us(kind, blocks, values).tobytes() == ggml.decode(name, blocks).tobytes()


def test_types_that_the_judge_cannot_decode():
    random = np.random.default_rng(0)
    d, payload = random.normal(size=(50, 1)).astype(np.float16), random.integers(0, 256, (50, 34), np.uint8)
    blocks = np.hstack([d.view(np.uint8), payload])
    assert np.array_equal(decoded_by_us(Q8_1, blocks, 32), np.float32(d) * payload[:, 2:].view(np.int8))
    levels = (payload[:, :16, None] >> np.array([0, 2, 4, 6]) & 3).reshape(50, 64) - 1
    assert np.array_equal(decoded_by_us(Q2_0, blocks[:, :18], 64), np.float32(d) * levels)

"""Every block type, against llama.cpp's decoders and encoders."""

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader, quants

from support import container, ggml, tiny
from support.container import Tensor
from support.logits import llama_perplexity
from support.models import (
    NEED_IMPORTANCE,
    converted,
    quantized,
    types_of,
    uneven_importance,
    values_of,
    write_imatrix,
)
from support.programs import refusal, report, run

NAME = "blk.0.ffn_up.weight"
Q2_0, Q8_1 = 42, 9
KNOWN_TO_JUDGE = [
    kind.name for kind, (values, _) in GGML_QUANT_SIZES.items() if values > 1 and kind not in (Q2_0, Q8_1)
]
ENCODED = [name for name in KNOWN_TO_JUDGE if name not in ("Q8_K", "NVFP4")]
SMALL = ["Q1_0", "TQ1_0", "TQ2_0", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "MXFP4"]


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


def encoded_by_us(name, weights, importance, **settings):
    """Both arguments are by tensor. The result holds rows of bytes."""
    tensors = {tensor: Tensor.of(values) for tensor, values in weights.items()}
    model = container.File({"general.architecture": ("str", "llama")}, tensors).write("model.gguf")
    path = quantized(model, "F32", "--tensor-type", f"blk={name}", "--imatrix", write_imatrix(importance), **settings)
    return {tensor.name: np.array(tensor.data) for tensor in GGUFReader(path).tensors}


@pytest.mark.parametrize("name", SMALL)
def test_awkward_rows_give_the_same_finite_blocks_everywhere(name):
    random = np.random.default_rng(0)
    values = np.float32(random.standard_t(5, (37, 512)) * 0.02)
    values[0], values[1], values[2, 1:], values[3] = 0, -0.25, 0, abs(values[3])
    values[4:8] *= np.float32([[1e-38], [1e-30], [1e-6], [1e5]])
    importance = {NAME: random.lognormal(0, 1.5, 512) * (random.random(512) > 0.1)}
    first, *others = (
        encoded_by_us(name, {NAME: values}, importance, env={"GGUF_CPU": cpu})[NAME] for cpu in ("", "avx2", "scalar")
    )
    assert all(np.array_equal(first, other) for other in others)
    decoded = ggml.decode(name, first)
    assert np.isfinite(decoded).all() and not decoded[0].any()
    rows = [1, 3, *range(7, 37)]
    errors, energies = (np.float64(x[rows]) ** 2 @ importance[NAME] for x in (decoded - values, values))
    assert (errors < 0.75 * energies).all()


# Weighted squared error, in percent of the weights' own weighted squares.
ERRORS = {
    "Q1_0": 40.98,
    "TQ1_0": 24.32,
    "TQ2_0": 24.32,
    "IQ1_S": 21.51,
    "IQ1_M": 15.96,
    "IQ2_XXS": 8.946,
    "IQ2_XS": 6.543,
    "Q2_K": 5.994,
    "IQ2_S": 5.364,
    "IQ3_XXS": 2.451,
    "Q3_K": 2.218,
    "IQ3_S": 1.506,
    "MXFP4": 1.372,
    "Q4_0": 0.7834,
    "IQ4_XS": 0.5749,
    "IQ4_NL": 0.562,
    "Q4_K": 0.4997,
    "Q4_1": 0.4864,
    "Q5_0": 0.1945,
    "Q5_K": 0.1265,
    "Q5_1": 0.1147,
    "Q6_K": 0.02848,
    "Q8_0": 0.002825,
}


@pytest.mark.parametrize("name", ENCODED)
def test_the_error_on_fixed_weights_stays_as_recorded(name):
    """A search that loses 1% still beats llama.cpp's, and no KLD of a short text would show it."""
    random = np.random.default_rng(0)
    values, importance = np.float32(random.standard_t(8, (64, 1024)) * 0.02), random.lognormal(0, 1, 1024)
    decoded = ggml.decode(name, encoded_by_us(name, {NAME: values}, {NAME: importance})[NAME])
    error, energy = ((np.float64(x) ** 2 @ importance).sum() for x in (decoded - values, values))
    assert 100 * error / energy == pytest.approx(ERRORS[name], rel=0.004)


@pytest.fixture(scope="module")
def real_weights(smollm, tmp_path_factory):
    """Some rows of down matrices, and their importance. In layers 2, 11 and 28 a few columns have nearly all."""
    folder = tmp_path_factory.mktemp("weights")
    run("imatrix", smollm, "--chunks", 1, "-o", folder / "imatrix.gguf")
    run("convert", smollm, "-o", folder / "model.gguf")
    sums = {tensor.name: tensor.data for tensor in GGUFReader(folder / "imatrix.gguf").tensors}
    names = [f"blk.{layer}.ffn_down.weight" for layer in (2, 11, 17, 28)]
    matrices = (tensor for tensor in GGUFReader(folder / "model.gguf").tensors if tensor.name in names)
    weights = {tensor.name: quants.dequantize(tensor.data[::12], tensor.tensor_type) for tensor in matrices}
    return weights, {name: np.float32(sums[f"{name}.in_sum2"].ravel() / 512) for name in names}


@pytest.mark.real
@pytest.mark.parametrize("name", ENCODED)
def test_the_error_on_real_weights_is_no_larger_than_llama_cpps(name, real_weights):
    weights, importance = real_weights
    for tensor, blocks in encoded_by_us(name, weights, importance).items():
        ours, theirs = (
            (np.float64(ggml.decode(name, rows) - weights[tensor]) ** 2 * importance[tensor]).sum()
            for rows in (blocks, ggml.encode(name, weights[tensor], importance[tensor]))
        )
        print(f"{name} {tensor}: {ours / theirs:.3f} of llama.cpp's weighted squared error")
        assert ours <= 1.02 * theirs


@pytest.mark.parametrize("name", ["Q2_K", "Q4_K", "Q5_K"])
def test_a_column_that_outweighs_the_rest_gets_a_level_of_its_own(name):
    """As where a down matrix meets a massive activation."""
    random = np.random.default_rng(0)
    values, importance = np.float32(random.normal(0, 0.02, (64, 256))), np.ones(256, np.float32)
    values[:, 77], importance[77] = random.normal(0, 0.1, 64), 1e5
    blocks = encoded_by_us(name, {NAME: values}, {NAME: importance})[NAME]
    assert np.median(abs(ggml.decode(name, blocks)[:, 77] / values[:, 77] - 1)) < 2e-3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return converted(tiny.lifelike(tiny.llama()), name=tmp_path_factory.mktemp("types") / "model")


@pytest.mark.real
@pytest.mark.parametrize("name", SMALL)
def test_llama_cpp_runs_it_as_we_do(name, model):
    imatrix = write_imatrix(uneven_importance(model))
    path = quantized(model, "Q8_0", "--tensor-type", f"blk={name}", "--imatrix", imatrix)
    assert types_of(path)[NAME] == name
    ours = report("perplexity", path, "-f", tiny.TEXT, "-c", 128, "--chunks", 2)["perplexity"]
    assert llama_perplexity(path, tiny.TEXT, 128, 2)[0] == pytest.approx(ours, rel=0.01)


@pytest.mark.parametrize("mix", NEED_IMPORTANCE)
def test_the_smallest_mixes_need_importance(mix, model):
    assert "--imatrix" in refusal("quantize", model, "out.gguf", mix)
    assert "refused" in run("quantize", model, mix, "--dry-run").stderr
    importance = uneven_importance(model)
    del importance[NAME]
    assert NAME in refusal("quantize", model, "out.gguf", mix, "--imatrix", write_imatrix(importance))

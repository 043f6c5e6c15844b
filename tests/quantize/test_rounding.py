"""Where calibrated rounding puts its errors: away from the sink, the keys and the output of an MLP."""

from pathlib import Path

import numpy as np
import pytest

from support import families, tiny
from support.models import bytes_of, converted, quantized, values_of
from support.programs import report, run

SHORT = ["--calibrate", "-c", 128, "--chunks", 16]
HEAD = 32


def kld(path, reference, *options):
    reading = ["-f", tiny.TEXT, "-c", 128, "--chunks", 8, *options]
    return report("perplexity", path, *reading, "--reference", reference)["kld_mean"]


@pytest.mark.parametrize(("size", "least", "most"), [(30, 0, 0.1), (1, 0.15, 1)])
def test_the_first_tokens_value_has_next_to_no_error_if_its_state_is_huge(size, least, most):
    checkpoint = tiny.llama(num_hidden_layers=1)
    checkpoint.tensors["model.embed_tokens.weight"][0] *= size
    first = tiny.MARKERS[0]
    text, start = {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": first, "type_id": 0}}
    checkpoint.tokenizer_config["bos_token"], checkpoint.config["bos_token_id"] = first, 0
    checkpoint.tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [start, text],
        "pair": [start, text],
        "special_tokens": {first: {"id": first, "ids": [0], "tokens": [first]}},
    }
    source = converted(checkpoint)
    before, after = values_of(source), values_of(quantized(source, "Q4_0", *SHORT))
    inputs = before["token_embd.weight"] * before["blk.0.attn_norm.weight"]
    errors = np.square(inputs @ (after["blk.0.attn_v.weight"] - before["blk.0.attn_v.weight"]).T).sum(axis=1)
    assert least < errors[0] / size**2 / np.median(errors) < most


def test_a_later_token_with_a_huge_state_is_protected_too():
    checkpoint = tiny.llama(num_hidden_layers=1)
    text = Path(tiny.TEXT).read_text()[:6000]
    tokens, counts = np.unique(checkpoint.encode(text)[1:2048], return_counts=True)
    rare = tokens[counts == 4][0]
    checkpoint.tensors["model.embed_tokens.weight"][rare] *= 30
    source = converted(checkpoint)
    before, after = values_of(source), values_of(quantized(source, "Q4_0", *SHORT, "-f", tiny.TEXT))
    inputs = before["token_embd.weight"] * before["blk.0.attn_norm.weight"]
    errors = np.square(inputs @ (after["blk.0.attn_v.weight"] - before["blk.0.attn_v.weight"]).T).sum(axis=1)
    assert errors[rare] / 30**2 < 0.2 * np.median(errors[tokens[counts == 4]])


def llama_with_one_key(direction):
    """Only the first pair of each head turns with the position, and `direction` avoids it."""
    checkpoint = tiny.llama(num_hidden_layers=1, rope_theta=1e38)
    keys = checkpoint.tensors["model.layers.0.self_attn.k_proj.weight"].reshape(-1, HEAD, 256)
    keys[:] = direction[:, None] * keys[:, :1]
    return checkpoint, lambda tensors: (tensors["blk.0.attn_q.weight"], tensors["blk.0.attn_k.weight"])


def gpt2_with_one_key(direction):
    checkpoint = tiny.gpt2(n_layer=1, n_head=3)
    keys = checkpoint.tensors["transformer.h.0.attn.c_attn.weight"].reshape(96, 3, -1, HEAD)[:, 1]
    keys[:] = direction * keys[..., :1]
    return checkpoint, lambda tensors: np.split(tensors["blk.0.attn_qkv.weight"], 3)[:2]


@pytest.mark.parametrize("make", [llama_with_one_key, gpt2_with_one_key])
def test_the_errors_of_queries_avoid_the_direction_of_the_keys(make):
    direction = np.random.default_rng(0).standard_normal(HEAD, np.float32)
    direction[[0, HEAD // 2]] = 0
    checkpoint, split = make(direction)
    source = converted(checkpoint)
    (queries, keys), (rounded, _) = (split(values_of(path)) for path in (source, quantized(source, "Q4_0", *SHORT)))
    along = np.linalg.svd(keys[:HEAD])[0][:, 0]
    errors = (rounded - queries).reshape(-1, HEAD, queries.shape[1])
    assert np.square(along @ errors).mean() < 0.3 * np.square(errors).mean()


# With the most that may be left of the KLD. In a narrow, random, gated MLP there is little to predict.
MLPS = {
    "biases": (lambda: tiny.lifelike(tiny.llama(**tiny.SMALL, num_hidden_layers=1, mlp_bias=True)), 0.92),
    "no-gate": (lambda: tiny.lifelike(tiny.gpt2(n_layer=1)), 0.55),
    "experts": (lambda: families.checkpoint("gpt-oss"), 0.95),
    "fused": (lambda: families.checkpoint("phi3"), 0.98),
    "normed": (lambda: families.checkpoint("olmo2"), 0.98),
}


@pytest.mark.parametrize("folding", ["--no-fold", "--fold"])
@pytest.mark.parametrize(("make", "left"), MLPS.values(), ids=MLPS)
def test_the_last_matrix_of_an_mlp_makes_up_for_the_others(make, left, folding):
    source = converted(make())
    types = [
        f"--tensor-type=ffn_{roles}(_exps)?.weight={to}" for roles, to in [("(gate|up)", "q4_0"), ("down", "q8_0")]
    ]
    job = ["F32", *types, "-c", 128, "--chunks", 32, folding, "--effort"]
    plain, refitted = (kld(quantized(source, *job, effort), source, "--exact") for effort in ("normal", "best"))
    assert refitted < left * plain


@pytest.mark.parametrize(("mix", "refits"), [("Q2_K", True), ("Q4_K_M", False)])
def test_by_default_only_types_below_4_bits_are_refitted(mix, refits):
    source = converted(tiny.llama(num_hidden_layers=1))
    fast, normal = (bytes_of(quantized(source, mix, *SHORT, "--effort", effort)) for effort in ("fast", "normal"))
    assert [name for name in fast if fast[name] != normal[name]] == ["blk.0.ffn_down.weight"] * refits


@pytest.mark.parametrize("folding", ["--no-fold", "--fold"])
def test_refitted_outputs_of_one_pass_are_those_made_alone(folding):
    source, mixes = converted(tiny.lifelike(tiny.llama(num_hidden_layers=1))), ["Q2_K", "Q4_0", "Q3_K_S", "Q3_K_M"]
    job = ["--calibrate", "-c", 64, "--chunks", 4, folding]
    run("quantize", source, "-o", "all", ",".join(mixes), *job, "-t", 3)
    for mix in mixes:
        (shared,) = Path("all").glob(f"*-{mix}.gguf")
        assert bytes_of(shared) == bytes_of(quantized(source, mix, *job, "-t", 1)), mix


@pytest.mark.parametrize("kind", ["q8_0", "q6_k"])
def test_a_prediction_counts_the_noise_of_8_bit_inputs(kind):
    """One column is huge and has no weight, so it only coarsens the steps of its block."""
    checkpoint = tiny.llama(num_hidden_layers=1)
    checkpoint.tensors["model.layers.0.post_attention_layernorm.weight"][5] = 60
    for matrix in ("gate", "up"):
        checkpoint.tensors[f"model.layers.0.mlp.{matrix}_proj.weight"][:, 5] = 0
    source, job = converted(checkpoint), ["F32", "--tensor-type", f"ffn_up={kind}", *SHORT]
    tensors = report("quantize", source, "out.gguf", *job, "--predict")["tensors"]
    (predicted,) = (tensor["predicted_kld"] for tensor in tensors if "ffn_up" in tensor["name"])
    measured = kld("out.gguf", source)
    assert measured > 5 * kld("out.gguf", source, "--exact")
    assert 1 / 1.5 < predicted / measured < 1.5


def test_the_prediction_for_an_embedding_whose_rows_differ_in_size():
    """A small row has steep gradients, but small errors too."""
    checkpoint = tiny.llama(**tiny.SMALL)
    checkpoint.tensors["model.embed_tokens.weight"][::2] *= 8
    source, job = converted(checkpoint), ["F32", "--token-embedding-type", "q4_0", *SHORT]
    tensors = report("quantize", source, "out.gguf", *job, "--predict")["tensors"]
    (predicted,) = (tensor["predicted_kld"] for tensor in tensors if tensor["name"] == "token_embd.weight")
    assert 1 / 1.5 < predicted / kld("out.gguf", source) < 1.5

"""Inputs beyond F16, which llama.cpp cannot multiply by F16, Q4_1 or Q5_1 weights."""

import pytest

from support import tiny
from support.models import converted, quantized, types_of
from support.programs import llama, refusal, report, run

READING = ["-c", 128, "--chunks", 4]
SHORT = ["--calibrate", *READING]
DOWN, UP = "blk.0.ffn_down.weight", "blk.0.ffn_up.weight"
SAFE_TYPES = [("Q4_1", "Q4_0"), ("Q5_1", "Q5_0"), ("F16", "BF16")]


@pytest.fixture
def source():
    """One neuron's values are beyond F16."""
    checkpoint = tiny.llama(**tiny.SMALL)
    for matrix in ("gate", "up"):
        checkpoint.tensors[f"model.layers.0.mlp.{matrix}_proj.weight"][3] *= 300
    return converted(checkpoint)


def is_ruined_in_llama_cpp(path):
    """With larger batches, a build with BLAS multiplies in F32."""
    done = llama("perplexity", "-m", path, "-f", tiny.TEXT, *READING, "-ub", 16)
    return "[4]nan" in (done.stdout + done.stderr).replace("-nan", "nan")


def test_a_budget_avoids_the_types_that_would_overflow(source):
    for kind, _ in SAFE_TYPES:
        found = types_of(quantized(source, "--bpw=32", "--types", f"q4_0,{kind}", *SHORT))
        assert (found[DOWN], found[UP]) == ("Q4_0", kind)
    assert report("quantize", source, "Q5_1", "--predict", "--dry-run", *SHORT)["predicted_kld"] is None


@pytest.mark.parametrize(("kind", "safe"), SAFE_TYPES)
def test_a_calibrated_mix_takes_a_related_type(source, kind, safe):
    done = run("quantize", source, "out.gguf", kind, *SHORT, "--verify", "--verify-chunks", 1)
    found = types_of("out.gguf")
    assert (found[DOWN], found[UP]) == (safe, kind)
    assert f"{safe} is used instead of {kind} for {DOWN}" in done.stderr


def test_an_imatrix_tells_too(source):
    run("imatrix", source, "-f", tiny.TEXT, *READING, "-o", "imatrix.gguf")
    path = quantized(source, "Q5_1", "--imatrix", "imatrix.gguf")
    assert (types_of(path)[DOWN], types_of(path)[UP]) == ("Q5_0", "Q5_1")
    assert not is_ruined_in_llama_cpp(path)


def test_a_type_that_the_user_chose_is_refused(source):
    job = [source, "out.gguf", "Q8_0", "--tensor-type", "ffn_down=q5_1", *SHORT]
    assert f"in Q5_1, the inputs of {DOWN} overflow" in refusal("quantize", *job)
    run("quantize", *job, "--allow-inexact")
    assert types_of("out.gguf")[DOWN] == "Q5_1"


@pytest.mark.parametrize("kind", ["Q5_1", "Q5_0"])
def test_scores_find_what_is_ruined_in_llama_cpp(source, kind):
    overflows = kind == "Q5_1"
    verified = report("quantize", source, "out.gguf", kind, "--verify", "--verify-chunks", 2, status=int(overflows))
    scoring = ["-f", tiny.TEXT, *READING, "--reference", source, "--max-kld", 100]
    scored = report("perplexity", "out.gguf", *scoring, status=int(overflows))
    assert scored.get("overflow") == verified.get("overflow") == (DOWN if overflows else None)
    assert is_ruined_in_llama_cpp("out.gguf") == overflows

"""gguf-quantize --calibrate."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from support import tiny
from support.adapters import Adapter
from support.logits import llama_divergence, llama_perplexity
from support.models import bytes_of, converted, keys_of, quantized, types_of, values_of
from support.programs import peak_memory, refusal, report, run, skip_under_sanitizers

SHORT = ["--calibrate", "-c", 128, "--chunks", 16]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    name = tmp_path_factory.mktemp("calibrate") / "model"
    return converted(tiny.lifelike(tiny.llama()), name=name)


@pytest.fixture(scope="module")
def imatrix(model):
    run("imatrix", model, "-c", 128, "--chunks", 16, "--process-output", "-o", f"{model}.imatrix")
    return f"{model}.imatrix"


def kld(path, reference, *options):
    reading = ["-f", tiny.TEXT, "-c", 128, "--chunks", 8]
    return report("perplexity", path, *reading, "--reference", reference, *options)["kld_mean"]


@pytest.mark.statistical
@pytest.mark.parametrize(
    "mix",
    [
        "IQ1_M",
        "IQ2_XS",
        "IQ2_M",
        "IQ3_XXS",
        "IQ3_S",
        "Q2_K",
        "Q3_K_M",
        "IQ4_XS",
        "IQ4_NL",
        "Q4_0",
        "Q4_1",
        "Q4_K_M",
        "Q5_0",
        "Q5_1",
        "Q5_K_M",
        "Q6_K",
        "Q8_0",
    ],
)
def test_it_beats_an_imatrix_with_the_same_types(model, imatrix, mix):
    exact_embedding = ["--token-embedding-type", "f32"]  # Neither method has statistics for it.
    quantized(model, mix, *exact_embedding, *SHORT)
    quantized(model, mix, *exact_embedding, "--imatrix", imatrix, name="plain.gguf")
    assert types_of("out.gguf") == types_of("plain.gguf")
    assert kld("out.gguf", model, "--exact") < 0.6 * kld("plain.gguf", model, "--exact")


FAMILIES = {
    "llama": lambda: tiny.llama(head_dim=48, attention_bias=True, mlp_bias=True, tie_word_embeddings=True),
    "gpt2": tiny.gpt2,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_folding_changes_the_weights_and_not_the_function(family):
    source = converted(tiny.lifelike(FAMILIES[family]()))
    done = run("quantize", source, "out.gguf", "Q8_0", *SHORT, "--fold")
    assert "LoRA adapters" in done.stderr and keys_of("out.gguf")["ggufkit.folded"] is True
    assert "calibrated, with folded scales" in run("inspect", "out.gguf").stdout
    before, after = values_of(source), values_of("out.gguf")
    for name in ("blk.1.attn_norm.weight", "blk.1.ffn_norm.weight", "blk.1.attn_output.weight"):
        assert np.linalg.norm(after[name] - before[name]) > 0.05 * np.linalg.norm(before[name])
    assert np.array_equal(after["output_norm.weight"], before["output_norm.weight"])
    assert kld("out.gguf", source, "--exact") < kld(quantized(source, "Q8_0", name="plain.gguf"), source, "--exact")


@pytest.mark.real
@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_runs_a_folded_file(family):
    source = converted(tiny.lifelike(FAMILIES[family]()))
    folded, original = (
        llama_perplexity(path, tiny.TEXT, 128, 4)[0] for path in (quantized(source, "Q8_0", *SHORT, "--fold"), source)
    )
    assert folded == pytest.approx(original, rel=0.003)


@pytest.mark.parametrize("options", [["Q8_0"], ["Q8_0", "--no-fold"], ["--bpw", 9, "--types", "q8_0"]])
def test_the_basis_is_kept_by_default(model, options):
    assert "fold" not in run("quantize", model, "out.gguf", *options, *SHORT).stderr
    assert keys_of("out.gguf")["ggufkit.folded"] is False
    before = values_of(model)
    for name, values in values_of("out.gguf").items():
        assert np.linalg.norm(values - before[name]) <= (0.02 if values.ndim == 2 else 0) * np.linalg.norm(values)


@pytest.mark.real
def test_an_adapter_made_for_the_source_works_in_llama_cpp():
    checkpoint = tiny.lifelike(tiny.llama())
    source, adapter = converted(checkpoint), Adapter(checkpoint, lora_alpha=0.5)
    run("convert", source, "--lora", adapter.save(), "--as-adapter", "-o", "adapter.gguf")
    reading = ["-f", tiny.TEXT, "-c", 128, "--chunks", 2]
    run("perplexity", converted(adapter.merged, name="merged"), *reading, "--kl-divergence-base", "merged.logits")
    plain, calibrated, folded = (
        llama_divergence(quantized(source, "Q8_0", *options), "merged.logits", "--lora", "adapter.gguf")["kld_mean"]
        for options in ([], SHORT, [*SHORT, "--fold"])
    )
    assert calibrated < 1.1 * plain < folded / 5


def test_a_float_file_is_not_folded(model):
    assert keys_of(quantized(model, "F32", *SHORT, "--fold"))["ggufkit.folded"] is False
    assert bytes_of("out.gguf") == bytes_of(model)


def test_a_matrix_kept_in_floats_is_folded_with_its_neighbours(model):
    floats = ["--tensor-type", "attn_[qv]|ffn_(up|gate)=f32", "--token-embedding-type", "f32", "--leave-output-tensor"]
    quantized(model, "Q8_0", *SHORT, "--fold", *floats)
    assert bytes_of("out.gguf")["output.weight"] == bytes_of(model)["output.weight"]
    assert kld("out.gguf", model, "--exact") < 2e-5


def test_the_bytes_depend_on_nothing_else(model):
    wanted = Path(quantized(model, "Q4_K_M", *SHORT, "-t", 1)).read_bytes()
    for threads in (2, 7):
        assert Path(quantized(model, "Q4_K_M", *SHORT, "-t", threads)).read_bytes() == wanted
    assert Path(quantized(Path(model).with_suffix(""), "Q4_K_M", *SHORT)).read_bytes() == wanted


def test_the_memory_limit_is_kept_and_changes_nothing():
    source = converted(tiny.llama(intermediate_size=2048, num_hidden_layers=1))
    job = [source, "out.gguf", "Q4_0", "--calibrate", "--chunks", 1, "-t", 8]
    skip_under_sanitizers()
    least = int(refusal("quantize", *job, "--max-memory", "30MiB").split("at least ")[1].split("MiB")[0])
    _, peak = peak_memory("quantize", *job, "--max-memory", f"{least}MiB")
    assert peak <= least << 20
    limited = Path("out.gguf").read_bytes()
    run("quantize", *job, "--force")
    assert Path("out.gguf").read_bytes() == limited


@pytest.mark.parametrize("types", [["Q4_0", "--calibrate"], ["--bpw", 6]])
def test_too_little_memory_for_any_step_is_refused_before_the_first(model, types):
    job = [model, "out.gguf", *types, "--chunks", 12, "--verify-chunks", 1, "--resume", "-t", 2]
    skip_under_sanitizers()
    least = refusal("quantize", *job, "--max-memory", "12MiB").split("at least ")[1].split("MiB")[0]
    assert peak_memory("quantize", *job, "--max-memory", f"{least}MiB")[1] <= int(least) << 20


def test_only_the_start_of_a_long_text_is_tokenized_and_to_the_same_tokens(model):
    Path("long.txt").write_bytes(tiny.TEXT.read_bytes() * 40)
    short, long = (bytes_of(quantized(model, "Q4_0", "-f", text, "--chunks", 2)) for text in (tiny.TEXT, "long.txt"))
    assert short == long


def test_the_file_says_how_it_was_made_and_not_where(model):
    keys = keys_of(quantized(model, "Q4_0", "-f", tiny.TEXT, "-c", 64, "--chunks", 3))
    assert keys["ggufkit.version"] == run("quantize", "--version").stdout.split()[-1]
    assert keys["ggufkit.calibration.text_sha256"] == hashlib.sha256(tiny.TEXT.read_bytes()).hexdigest()
    assert keys["ggufkit.calibration.text_bytes"] == tiny.TEXT.stat().st_size
    assert (keys["ggufkit.calibration.chunk_count"], keys["ggufkit.calibration.chunk_size"]) == (3, 64)
    assert "calibrated" in run("inspect", "out.gguf").stdout
    for place in (tiny.TEXT.parent, Path(model).parent, Path.cwd()):
        assert str(place).encode() not in Path("out.gguf").read_bytes()


def silence_columns(checkpoint):
    checkpoint.tensors["model.layers.0.input_layernorm.weight"][:40] = 0
    checkpoint.tensors["model.layers.1.mlp.up_proj.weight"][:] = -0.0  # Not the bytes of an unfinished download.


def repeat_neurons(checkpoint):
    for part in ("gate", "up"):
        matrix = checkpoint.tensors[f"model.layers.0.mlp.{part}_proj.weight"]
        matrix[:] = matrix[0]


@pytest.mark.parametrize("mix", ["Q4_0", "Q4_K_M"])
@pytest.mark.parametrize(
    ("damage", "options", "note"),
    [
        (silence_columns, SHORT, "552 input columns were zero"),
        (repeat_neurons, SHORT, "nearly singular"),
        (None, ["-f", "word.txt"], "different tokens"),
        (None, ["--calibrate", "-c", 16, "--chunks", 1], "16 tokens are little text"),
    ],
)
def test_degenerate_statistics_give_a_usable_file_and_a_note(damage, options, note, mix):
    checkpoint = tiny.lifelike(tiny.llama())
    if damage:
        damage(checkpoint)
    source = converted(checkpoint)
    Path("word.txt").write_text("the " * 1100)
    assert note in run("quantize", source, "out.gguf", mix, *options).stderr
    assert all(np.isfinite(values).all() for values in values_of("out.gguf").values())
    assert kld("out.gguf", source) < 1.25 * kld(quantized(source, mix, name="plain.gguf"), source)


@pytest.mark.parametrize(
    ("tensor", "name"),
    [("model.layers.0.mlp.up_proj", "blk.0.ffn_up"), ("model.norm", "output_norm"), ("lm_head", "output")],
)
def test_nan_weights_are_refused_by_name(tensor, name):
    checkpoint = tiny.llama()
    checkpoint.tensors[f"{tensor}.weight"][3] = np.nan
    resume = ["--resume"] if name != "output" else []  # With no layer finished, no work file is left either.
    assert f"tensor {name}.weight" in refusal("quantize", checkpoint.save(), "out.gguf", "Q4_0", *SHORT, *resume)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["Q4_0", "--chunks", 4], "add --calibrate"),
        (["Q4_0", "--resume"], "add --calibrate"),
        (["Q4_0", "--fold"], "add --calibrate"),
        (["Q4_0", "--calibrate", "--fold", "--no-fold"], "either"),
        (["Q4_0", "--calibrate", "--imatrix", "any"], "leave out --imatrix"),
        (["Q4_0", "--calibrate", "--prune-layers", 1], "prune the layers first"),
        (["COPY", "--calibrate"], "nothing to calibrate"),
        (["Q4_0", "--dry-run", "--max-kld", 1], "nothing that could be verified"),
        (["Q4_0", "-f", "absent.txt"], "absent.txt"),
    ],
)
def test_options_that_make_no_sense(model, options, cause):
    assert cause in refusal("quantize", model, "out.gguf", *options)


def test_a_quantized_source_needs_permission(model):
    assert "--allow-requantize" in refusal("quantize", quantized(model, "Q8_0"), "again.gguf", "Q8_0", *SHORT)

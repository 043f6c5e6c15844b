"""gguf-quantize --size, --bpw and --fit, and the predictions that they go by."""

import re
from pathlib import Path

import numpy as np
import pytest

from support import tiny
from support.models import bytes_of, converted, keys_of, quantized, types_of
from support.programs import peak_memory, refusal, report, run, skip_under_sanitizers

SHORT = ["-c", 128, "--chunks", 16]


def uneven(checkpoint):
    """Makes some tensors matter far more than others."""
    for name, tensor in tiny.lifelike(checkpoint).tensors.items():
        if re.search(r"\.0\.mlp\.down_proj\.weight", name):
            tensor *= np.float32(0.2)
    return checkpoint


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return converted(uneven(tiny.llama()), name=tmp_path_factory.mktemp("budget") / "model")


def kld(path, reference):
    reading = ["-f", tiny.TEXT, "-c", 128, "--chunks", 8, "--exact"]
    return report("perplexity", path, *reading, "--reference", reference)["kld_mean"]


@pytest.mark.statistical
@pytest.mark.parametrize("size", [500_000, 777_777, 1_400_000, 2_000_000])
def test_the_ceiling_is_kept_and_used(model, size):
    result = report("quantize", model, "out.gguf", "--size", size, *SHORT)
    assert 0.99 * size <= Path("out.gguf").stat().st_size == result["bytes"] <= size
    assert {tensor["name"]: tensor["type"] for tensor in result["tensors"]} == types_of("out.gguf")
    assert keys_of("out.gguf")["general.file_type"] < 41


def test_the_ceiling_covers_all_the_files_of_a_split(model):
    run("quantize", model, "out.gguf", "--size", "900K", "--split-max-size", "300K", *SHORT)
    assert 891_000 <= sum(path.stat().st_size for path in Path().glob("out-*.gguf")) <= 900_000


def test_no_tensor_outgrows_a_part_of_a_split(model):
    run("quantize", model, "out.gguf", "--bpw", 11, "--split-max-size", "170K", *SHORT)
    assert max(path.stat().st_size for path in Path().glob("out-*.gguf")) <= 170_000


def test_a_number_after_the_model_is_the_threads():
    run("quantize", tiny.llama().save(), "--size", "1M", 4, *SHORT)
    assert sorted(map(str, Path().iterdir())) == ["model", "model-mixed.gguf"]


def test_bits_per_weight(model):
    assert 0.99 * 4.25 <= report("quantize", model, "--bpw", 4.25, "--dry-run", *SHORT)["bpw"] <= 4.25
    assert not list(Path().iterdir())


def test_fit_leaves_room_for_the_cache(model):
    def size(context):
        return report("quantize", model, "--fit", "11M", "-c", context, "--chunks", 1, "--dry-run")["bytes"]

    cache, mask = 2 * 2 * 2 * 64 * 256, 512 * 4 * 2 * 256  # For 256 tokens: K and V, F16, two layers of 64.
    buffers = 512 * 4 * (3 * 512 + 4 * 256)
    assert size(1024) == pytest.approx(11e6 - buffers - 4 * (cache + mask), rel=0.01)
    assert "lower -c" in refusal("quantize", model, "--fit", "11M", "-c", 2048)


def test_the_refusal_gives_the_smallest_size(model):
    smallest = int(re.search(r"(\d+) bytes", refusal("quantize", model, "out.gguf", "--size", "100K"))[1])
    assert "smallest" in refusal("quantize", model, "out.gguf", "--size", smallest - 1)
    assert report("quantize", model, "out.gguf", "--size", smallest, *SHORT)["bytes"] == smallest


def test_a_budget_too_large_to_use(model):
    done = run("quantize", model, "out.gguf", "--size", "1G", *SHORT)
    assert "takes only" in done.stderr and set(types_of("out.gguf").values()) == {"F16", "F32"}


def test_types_limit_the_choice_and_overrides_win(model):
    run("quantize", model, "out.gguf", "--size", "1.1M", "--types", "q4_0,Q8_0", "--tensor-type", "attn_k=q5_1", *SHORT)
    types = types_of("out.gguf")
    assert types.pop("blk.0.attn_k.weight") == types.pop("blk.1.attn_k.weight") == "Q5_1"
    assert set(types.values()) == {"Q4_0", "Q8_0", "F32"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["Q4_0", "--size", "1M"], "take the place of TYPE"),
        (["--size", "1M", "--bpw", 4], "only one of"),
        (["Q4_0", "--types", "q4_0"], "--types limits"),
        (["--size", "1M", "--types", "q4_0,q9_9"], "q9_9"),
        (["--size", "1M", "--pure"], "--pure needs a TYPE"),
        (["--size", "1M", "--save-plan", "./out.gguf", "--force"], "two outputs have this name"),
    ],
)
def test_options_that_make_no_sense(model, options, cause):
    assert cause in refusal("quantize", model, "out.gguf", *options)


def test_rows_that_fit_none_of_the_types():
    assert "fit none of --types" in refusal("quantize", converted(tiny.gpt2()), "--size", "1M", "--types", "q4_k")


def test_a_plan_is_saved_edited_and_given_back(model):
    printed = run("quantize", model, "--size", "800K", *SHORT, "--dry-run", "--save-plan", "plan.txt").stdout
    run("quantize", model, "direct.gguf", "--size", "800K", *SHORT)
    for name, kind in types_of("direct.gguf").items():
        assert re.search(rf"^{re.escape(name)} .* -> {kind} ", printed, re.MULTILINE)
    run("quantize", model, "planned.gguf", "--tensor-type-file", "plan.txt", "--calibrate", *SHORT)
    assert Path("planned.gguf").read_bytes() == Path("direct.gguf").read_bytes()

    lines = [line for line in Path("plan.txt").read_text().splitlines() if not line.startswith("^output")]
    Path("plan.txt").write_text("\n".join(lines))
    assert "tensor output.weight" in refusal("quantize", model, "edited.gguf", "--tensor-type-file", "plan.txt")
    Path("plan.txt").write_text("\n".join([*lines, r"^output\.weight$=bf16"]))
    run("quantize", model, "edited.gguf", "--tensor-type-file", "plan.txt", "--calibrate", *SHORT)
    assert types_of("edited.gguf") == types_of("direct.gguf") | {"output.weight": "BF16"}


def test_the_plan_depends_on_neither_threads_nor_memory():
    source = converted(tiny.llama(num_hidden_layers=11, hidden_size=128, intermediate_size=128))
    job = [source, "--bpw", 5, "--chunks", 4, "--dry-run", "--json"]
    skip_under_sanitizers()
    limit = refusal("quantize", *job, "-t", 7, "--max-memory", "12MiB").split("at least ")[1]
    limited, peak = peak_memory("quantize", *job, "-t", 7, "--max-memory", limit)
    assert peak <= int(limit.removesuffix("MiB")) << 20
    assert limited == run("quantize", *job, "-t", 1).stdout.strip()


@pytest.mark.statistical
@pytest.mark.parametrize("rival", [["Q4_K_M"], ["Q4_K_M", "--pure"], ["Q3_K_M"]])
def test_the_allocator_beats_fixed_mixes_of_its_size(model, rival):
    fixed = quantized(model, *rival, "--calibrate", *SHORT, name="fixed.gguf")
    run("quantize", model, "out.gguf", "--size", Path(fixed).stat().st_size, *SHORT)
    assert bytes_of("out.gguf") != bytes_of(fixed)
    assert kld("out.gguf", model) < 0.8 * kld(fixed, model)


def attentive(checkpoint):
    """Predictions take errors to be independent between tokens, which an even attention to all would defeat."""
    for name, tensor in checkpoint.tensors.items():
        if name.endswith("c_attn.weight"):
            tensor[:, : 2 * len(tensor)] *= np.float32(2)
        elif name.endswith("q_proj.weight"):
            tensor *= np.float32(2)
    return checkpoint


@pytest.mark.statistical
@pytest.mark.parametrize(
    "make",
    [lambda: tiny.llama(hidden_size=128, intermediate_size=256, attention_bias=True), tiny.gpt2],
    ids=["llama", "gpt2"],
)
def test_each_prediction_is_close_to_the_kld_measured_with_only_that_tensor_rounded(make):
    source = converted(attentive(make()))
    tensors = report("quantize", source, "Q4_0", "--pure", "--predict", "--dry-run", *SHORT)["tensors"]
    predicted = {tensor["name"]: tensor["predicted_kld"] for tensor in tensors if tensor["type"] == "Q4_0"}
    measured = {
        name: kld(quantized(source, "F32", "--tensor-type", f"^{name}=q4_0", "--calibrate", *SHORT), source)
        for name in predicted
    }
    logs = np.log([list(predicted.values()), list(measured.values())])
    assert np.corrcoef(logs.argsort().argsort())[0, 1] > 0.9
    for name, value in predicted.items():
        assert 0.5 < value / measured[name] < 2, name

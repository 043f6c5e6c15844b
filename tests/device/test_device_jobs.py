"""Small jobs on a GPU, against the same on the CPU. The GPU is pytest's --device, which by default is PoCL."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader

from support import families, tiny, towers
from support.gpu_faults import with_fault
from support.programs import ROOT, refusal, report, run

pytestmark = pytest.mark.device

CALIBRATION = ["-c", 64, "--chunks", 4]
TEXT = ["-f", tiny.TEXT, "-c", 48, "--chunks", 2]
PICTURE = ROOT / "docs/report.png"
# Between them they have every kind of block.
FAMILIES = {
    "attention-dense": "llama3",
    "sinks-experts": "gpt-oss",
    "latent": "deepseek3",
    "delta-net": "qwen35",
    "mamba": "granite4-hybrid",
    "convolution": "lfm2",
    "layer-inputs": "gemma4",
}
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


@pytest.fixture
def on_both(device):
    """The reports from the CPU and from the GPU. A word with {} in it gets "cpu" or "gpu"."""

    def on_both(program, *arguments, **options):
        cpu, gpu = (
            report(program, *(str(word).replace("{}", side) for word in arguments), "--device", name, **options)
            for side, name in [("cpu", "cpu"), ("gpu", device)]
        )
        assert "device" not in cpu and gpu["device"]["launches"] > 0
        return cpu, gpu

    return on_both


def saved(family):
    return tiny.lifelike(families.checkpoint(family)).save()


def quantized(model, mix="Q4_0"):
    run("quantize", model, "plain.gguf", mix)
    return "plain.gguf"


def klds(model, *files):
    """On the CPU, and without the noise of 8-bit activations."""
    text = ["-f", tiny.TEXT, "-c", 64, "--chunks", 32, "--exact"]
    return [score["kld_mean"] for score in report("perplexity", *files, "--reference", model, *text)["models"]]


def assert_near(values, expected, tolerance):
    assert np.linalg.norm(np.subtract(values, expected)) <= tolerance * np.linalg.norm(expected)


@each_family
def test_calibrating(family, on_both):
    """The forecasts come from the backward pass."""
    model = saved(family)
    cpu, gpu = on_both("quantize", model, "{}.gguf", "Q4_0", "--predict", *CALIBRATION)
    for ours, expected in zip(gpu["tensors"], cpu["tensors"], strict=True):
        assert ours["predicted_kld"] == pytest.approx(expected["predicted_kld"], rel=0.15, abs=1e-7), ours["name"]
    of_cpu, of_gpu, of_plain = klds(model, "cpu.gguf", "gpu.gguf", quantized(model))
    assert of_gpu < of_cpu + (of_plain - of_cpu) / 2 < of_plain


def test_a_size_in_superblocks(on_both):
    model = tiny.lifelike(tiny.llama(num_hidden_layers=1, intermediate_size=256)).save()
    cpu, gpu = on_both("quantize", model, "{}.gguf", "--size", "330k", *CALIBRATION)
    assert gpu["bytes"] <= 330_000 and gpu["predicted_kld"] == pytest.approx(cpu["predicted_kld"], rel=0.05)
    of_cpu, of_gpu = klds(model, "cpu.gguf", "gpu.gguf")
    assert of_gpu < 1.15 * of_cpu


@each_family
def test_an_imatrix(family, on_both):
    on_both("imatrix", saved(family), "-o", "{}.gguf", *TEXT)
    for ours, expected in zip(GGUFReader("gpu.gguf").tensors, GGUFReader("cpu.gguf").tensors, strict=True):
        assert ours.name == expected.name
        assert_near(ours.data, expected.data, 0.03)


@each_family
def test_scoring(family, on_both):
    model = saved(family)
    cpu, gpu = on_both("perplexity", quantized(model), "--reference", model, *TEXT, "--exact")
    for key in ["perplexity", "reference_perplexity", "kld_mean", "kld_max"]:
        assert gpu[key] == pytest.approx(cpu[key], rel=2e-3), key


@each_family
def test_generating(family, on_both):
    prompt = ["--tokens", ",".join(map(str, families.TOKENS[:9])), "-n", 5, "--temp", 0, "--top-probs", 1]
    cpu, gpu = on_both("run", quantized(saved(family), "Q8_0"), *prompt, "--exact")
    assert gpu["tokens"] == cpu["tokens"]
    assert_near(*([step["probability"] for step in side["top_probs"]] for side in (gpu, cpu)), 1e-3)


@pytest.mark.sanitized
def test_scoring_as_llama_cpp_rounds(on_both):
    model = saved("llama3")
    cpu, gpu = on_both("perplexity", quantized(model), "--reference", model, *TEXT)
    assert gpu["perplexity"] == pytest.approx(cpu["perplexity"], rel=0.01)
    assert gpu["kld_mean"] == pytest.approx(cpu["kld_mean"], rel=0.03)


def test_a_tower(on_both):
    model = towers.checkpoint("gemma3").save()
    for side in ["cpu", "gpu"]:
        Path(side).mkdir()
    options = ["--image", PICTURE, "--mmproj-type", "Q4_0", "--verify-chunks", 1, "-c", 64, "--chunks", 2]
    cpu, gpu = (side["images"] for side in on_both("quantize", model, "{}/out.gguf", "Q8_0", *options))
    assert 1 - gpu["cosine_mean"] == pytest.approx(1 - cpu["cosine_mean"], rel=0.25)


def test_embedding(on_both):
    Path("lines.txt").write_text("One line.\nAnd another, which is somewhat longer.\n")
    cpu, gpu = on_both("run", saved("bert"), "--embed", "-f", "lines.txt", "--exact")
    assert_near(gpu["embeddings"], cpu["embeddings"], 1e-4)


def test_comparing(on_both):
    model = saved("llama3")
    cpu, gpu = on_both("diff", model, quantized(model), *TEXT, "--exact", status=1)
    assert gpu["first_divergent_layer"] == cpu["first_divergent_layer"]
    assert_near(*([layer["relative_rms"] for layer in side["layers"]] for side in (gpu, cpu)), 1e-3)


def test_a_release(on_both, device):
    job = [saved("llama3"), "--mixes", "Q8_0,Q4_0", *CALIBRATION, "--verify-chunks", 1]
    cpu, gpu = on_both("release", *job, "-o", "{}")
    for ours, expected in zip(gpu["outputs"], cpu["outputs"], strict=True):
        assert ours["kld_mean"] == pytest.approx(expected["kld_mean"], rel=0.2)
    assert f"--device {device.partition(':')[0]}" in Path("gpu/README.md").read_text()
    assert "finished already" in run("release", *job, "-o", "gpu").stderr
    assert report("release", *job, "-o", "other", "--dry-run", "--device", device)["seconds"] > 0


@pytest.mark.parametrize(
    ("make", "left"),
    [(lambda: tiny.lifelike(tiny.gpt2(n_layer=1)), 0.55), (lambda: families.checkpoint("gpt-oss"), 0.95)],
    ids=["dense", "experts"],
)
def test_a_refit_gains_as_on_the_cpu(make, left, device):
    model = make().save()
    types = ["--tensor-type", "ffn_(gate|up)(_exps)?.weight=q4_0", "--tensor-type", "ffn_down(_exps)?.weight=q8_0"]

    def kld(effort):
        job = ["F32", *types, "--fold", "-c", 128, "--chunks", 32, "--effort", effort, "--force"]
        run("quantize", model, "out.gguf", *job, "--device", device)
        scoring = ["-f", tiny.TEXT, "-c", 128, "--chunks", 8, "--reference", model, "--exact"]
        return report("perplexity", "out.gguf", *scoring)["kld_mean"]

    assert kld("best") < left * kld("normal")


@pytest.mark.parametrize("family", ["llama3", "gpt-oss"])
def test_every_run_gives_the_same_bytes(family, device):
    job = [saved(family), "out.gguf", "Q4_0", "--calibrate", *CALIBRATION, "--device", device, "--force"]
    results = set()
    for options in [["-t", 1], ["-t", 3, "--max-memory", "16GiB"]]:
        run("quantize", *job, *options)
        results.add(Path("out.gguf").read_bytes())
    assert len(results) == 1


def test_weights_cross_once_and_states_never(device):
    """What one more layer adds. Its weights go to the device in F32, and 0.4 of that comes back: a byte for each
    code, the scales, and each row's first block. Queries and keys also send their targets, and get gradients."""

    def counts(layers, chunks):
        model = tiny.llama(num_hidden_layers=layers, intermediate_size=256).save(f"{layers}-{chunks}")
        job = [model, "out.gguf", "Q4_0", "--calibrate", "-c", 64, "--chunks", chunks, "--force"]
        return report("quantize", *job, "--device", device)["device"]

    def per_layer(chunks):
        one, two = counts(1, chunks), counts(2, chunks)
        return {key: two[key] - one[key] for key in ["bytes_sent", "bytes_received"]}

    weights, states = 4 * 256 * (5 * 256 + 2 * 64), 4 * 256 * 64 * 6
    targets, gradients = 4 * 256 * (256 + 64), 4 * 64 * (256 + 64) * 8
    short, long = per_layer(8), per_layer(14)
    assert weights <= short["bytes_sent"] - targets < 1.1 * weights
    assert short["bytes_received"] - gradients < 0.4 * weights + 4 * 256 * 256  # Not even one Gram matrix more.
    assert long["bytes_sent"] - short["bytes_sent"] < states / 4
    assert long["bytes_received"] - short["bytes_received"] < states / 4


def test_little_memory_gives_the_same_bytes_and_too_little_is_refused(device):
    """The states of all the chunks are more than the rest."""
    job = [saved("llama3"), "out.gguf", "Q4_0", "--calibrate", "-c", 64, "--chunks", 128, "--device", device]
    error = refusal("quantize", *job, env={"GGUF_GPU_MEMORY": "100K"})
    assert "the GPU has too little memory" in error and "--device" in error
    peak = report("quantize", *job)["device"]["peak_bytes"]
    whole = Path("out.gguf").read_bytes()
    run("quantize", *job, "--force", env={"GGUF_GPU_MEMORY": str(peak - 128 * 64 * 96 * 2)})
    assert Path("out.gguf").read_bytes() == whole


def test_generating_needs_the_whole_model(device):
    job = [tiny.llama(num_hidden_layers=8).save(), "-p", "Hello", "-n", 1, "--device", device]
    assert "--device" in refusal("run", *job, env={"GGUF_GPU_MEMORY": "12M"})


def test_resuming_after_a_lost_device(device):
    if not device.startswith("opencl"):
        pytest.skip("only OpenCL's faults can be brought about")
    model = tiny.lifelike(tiny.llama(**tiny.SMALL, num_hidden_layers=4)).save()
    job = ["Q4_0", "--calibrate", *CALIBRATION, "--resume", "--device"]
    whole = report("quantize", model, "whole.gguf", *job, device, env=with_fault(GPU_LAUNCHES="launches"))
    midway = int(Path("launches").read_text()) - whole["device"]["launches"] // 2
    lost = run("quantize", model, "same.gguf", *job, device, env=with_fault(f"lost:{midway}"), status=2)
    assert "the GPU failed" in lost.stderr and not Path("same.gguf").exists()

    shutil.copy("same.gguf.resume", "other.gguf.resume")
    assert "going on after layer" in run("quantize", model, "same.gguf", *job, device).stderr
    assert Path("same.gguf").read_bytes() == Path("whole.gguf").read_bytes()
    assert "going on after layer" in run("quantize", model, "other.gguf", *job, "cpu").stderr
    of_whole, of_other = klds(model, "whole.gguf", "other.gguf")
    assert of_other == pytest.approx(of_whole, rel=0.1)


def test_shards_of_different_devices_join(device):
    job = [model := saved("llama3"), "out.gguf", "Q4_0", "--calibrate", *CALIBRATION]
    for options in [["--states"], []]:
        for shard, name in [("1/2", "cpu"), ("2/2", device)]:
            run("quantize", *job, "--shard", shard, "--device", name, *options)
    run("edit", "out-00001-of-00002.gguf", "--merge")
    run("quantize", model, "cpu.gguf", *job[2:])
    of_cpu, of_joined = klds(model, "cpu.gguf", "out.gguf")
    assert of_joined == pytest.approx(of_cpu, rel=0.1)

"""Whatever a release wrote opens in this version. kept/README.md describes the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from kept.write import JOBS, LAYERS, MODEL, READING, SHARED_JOBS, layers_done
from support.container import File
from support.programs import ROOT, refusal, report, run

RELEASES = sorted(path.parent for path in ROOT.glob("tests/kept/*/score.json"))
each_release = pytest.mark.parametrize("kept", RELEASES, ids=lambda folder: folder.name)


@each_release
def test_models(kept):
    whole = File.read(kept / "mix.gguf")
    score = json.loads((kept / "score.json").read_text())
    for number, model in enumerate([kept / "mix.gguf", *kept.glob("split-00001-*")]):
        run("inspect", model, "--check")
        run("quantize", model, f"{number}.gguf", "COPY")
        assert File.read(f"{number}.gguf") == whole
        now = report("perplexity", model, *READING, "--reference", MODEL, "--exact")
        assert {key: now[key] for key in score} == pytest.approx(score, rel=1e-3)


@pytest.mark.parametrize("name", ["imatrix.gguf", "imatrix.dat"])
@each_release
def test_importance_matrices(kept, name):
    run("imatrix", MODEL, *READING, "-o", "today.gguf")
    run("imatrix", "--in-file", kept / name, "-o", "read.gguf")
    today, read = File.read("today.gguf").tensors, File.read("read.gguf").tensors

    def means(tensors, entry):
        return np.frombuffer(tensors[entry].data, "f4") / np.frombuffer(tensors[entry[:-7] + "counts"].data, "f4")

    assert read.keys() == today.keys()
    for entry in (entry for entry in today if entry.endswith("in_sum2")):
        np.testing.assert_allclose(means(read, entry), means(today, entry), rtol=0.02)
    run("quantize", MODEL, "weighted.gguf", "Q4_0", "--imatrix", kept / name)
    assert File.read("weighted.gguf").keys["quantize.imatrix.entries_count"][1] == len(today) // 2


@each_release
def test_logits(kept):
    job = [kept / "mix.gguf", "--kl-divergence-base", kept / "logits.bin", "--kl-divergence", "--exact"]
    wanted = json.loads((kept / "score.json").read_text())["kld_mean"]
    assert report("perplexity", *job)["kld_mean"] == pytest.approx(wanted, rel=0.02)


def with_other_weights():
    """The signs stay, so only the states or the fingerprint can tell."""
    path = shutil.copytree(MODEL, Path("other")) / "model.safetensors"
    tensors = load_file(path)
    tensors["model.layers.0.mlp.down_proj.weight"] *= 1.5
    save_file(tensors, path)
    return path.parent


@pytest.mark.parametrize("name", JOBS)
@each_release
def test_work_files(kept, name):
    work = shutil.copy(kept / f"{name}.gguf.resume", Path("out.gguf.resume"))
    done, job = layers_done(work), [MODEL, "out.gguf", *JOBS[name], "--resume"]
    for other in (["--no-fold"], ["--chunks", 1], ["-f", ROOT / "LICENSE"]):
        assert "another job" in refusal("quantize", *job, *other)
    assert "another job" in refusal("quantize", with_other_weights(), *job[1:])
    assert work.read_bytes() == (kept / f"{name}.gguf.resume").read_bytes()

    assert f"going on after layer {done} of {LAYERS}" in run("quantize", *job).stderr
    assert not work.exists()
    assert File.read("out.gguf").keys["ggufkit.folded"] == File.read(kept / f"{name}.gguf").keys["ggufkit.folded"]
    ours, theirs = File.read("out.gguf").tensors, File.read(kept / f"{name}.gguf").tensors
    finished = [tensor for tensor in theirs if tensor.startswith("blk.") and int(tensor.split(".")[1]) < done]
    assert finished and all(ours[tensor] == theirs[tensor] for tensor in finished)
    kld, their_kld = (
        report("perplexity", model, *READING, "--reference", MODEL)["kld_mean"]
        for model in ("out.gguf", kept / f"{name}.gguf")
    )
    assert kld < 1.3 * their_kld


@each_release
def test_a_budget_goes_on_with_the_stored_types_unless_it_is_another_budget(kept):
    """A little more room stands in for a version whose allocator chooses otherwise."""
    work = shutil.copy(kept / "budget.gguf.resume", Path("out.gguf.resume"))
    job = [MODEL, "out.gguf", *READING, "--resume", "--size"]
    assert all("another job" in refusal("quantize", *job, size) for size in ("55K", "58K"))
    done = layers_done(work)
    assert f"going on after layer {done}" in run("quantize", *job, "56.3K").stderr
    assert Path("out.gguf").stat().st_size <= 56_300


@pytest.mark.parametrize("name", SHARED_JOBS)
@each_release
def test_a_set_of_parts_is_finished(kept, name):
    for path in kept.glob(f"{name}-*"):
        shutil.copy(path, ".")
    first, job = f"{name}-00001-of-00002.gguf", [*SHARED_JOBS[name], "-o", f"{name}.gguf"]
    assert "is done already" in run(*job, "--shard", "1/2").stderr
    run(*job, "--shard", "2/2")
    run(*job, *["--fold"] * (name == "calibrated" and File.read(first).keys["ggufkit.folded"][1]))
    if name == "statistics":
        run("imatrix", "--in-file", first, "-o", "joined.gguf")
    else:
        run("edit", first, "--merge", "-o", "joined.gguf")
        joined = File.read("joined.gguf").tensors
        assert all(joined[key] == tensor for key, tensor in File.read(kept / first).tensors.items())
    # Across instruction sets the blocks are the same, and the floats differ by the order of sums: 1.1e-6 at most.
    # The release calibrated in F32. Statistics in bytes round some weights the other way, by less than Q4_0 errs.
    rounded_before = File.read(kept / first).tensors if name == "calibrated" else {}
    differences = report("diff", "joined.gguf", f"{name}.gguf", status=None)
    assert not differences["only_in_a"] and not differences["only_in_b"]
    for tensor in differences["tensors"]:
        assert tensor["relative_rmse"] < (0.08 if tensor["name"] in rounded_before else 1e-5), tensor["name"]


@pytest.fixture
def folded_states():
    """The first round of a job of version 0.1.0, which folded by default."""
    for path in ROOT.glob("tests/kept/3/*.states"):
        shutil.copy(path, ".")
    return [*SHARED_JOBS["calibrated"], "-o", "calibrated.gguf", "--shard", "1/2"]


def test_states_alone_make_a_job_go_on_with_folding(folded_states):
    assert "made from another" in refusal(*folded_states, "--no-fold")
    assert "began this job with folding" in run(*folded_states).stderr
    assert File.read("calibrated-00001-of-00002.gguf").keys["ggufkit.folded"] == ("bool", True)


def test_damage_to_states_without_checksums_of_their_own_is_found(folded_states):
    path = Path("calibrated-00001-of-00002.gguf.states")
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    assert "tensors have changed" in refusal(*folded_states[:-1], "2/2")


def test_the_files_of_another_job_bring_no_folding():
    shutil.copy(ROOT / "tests/kept/3/mix.gguf.resume", "out.gguf.resume")
    run("quantize", MODEL, "out.gguf", *JOBS["mix"], "--chunks", 1, "--resume", "--force")
    shutil.copy(ROOT / "tests/kept/3/calibrated-00001-of-00002.gguf", ".")
    run(*SHARED_JOBS["calibrated"], "--chunks", 1, "-o", "calibrated.gguf", "--shard", "1/2", "--force")
    for name in ("out.gguf", "calibrated-00001-of-00002.gguf"):
        assert File.read(name).keys["ggufkit.folded"] == ("bool", False)


def test_a_budget_goes_on_although_the_header_has_grown():
    kept = ROOT / "tests/kept/3"
    done = layers_done(shutil.copy(kept / "budget.gguf.resume", Path("out.gguf.resume")))
    longer = ["--set", f"general.description=str:{'x' * 300}"]
    assert (
        f"going on after layer {done}"
        in run("quantize", MODEL, "out.gguf", *JOBS["budget"], *longer, "--resume").stderr
    )
    assert 55_000 < Path("out.gguf").stat().st_size <= 56_000
    ours, theirs = File.read("out.gguf").tensors, File.read(kept / "budget.gguf").tensors
    assert all(ours[name] == theirs[name] for name in theirs if name.startswith("blk.0."))

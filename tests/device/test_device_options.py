"""--device, --list-devices and -ngl, as people type them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import tiny
from support.programs import ROOT, command, refusal, report, run

PROGRAMS = ["quantize", "release", "imatrix", "perplexity", "diff", "run"]
TEXT = ["-f", tiny.TEXT, "-c", 16, "--chunks", 1]


@pytest.fixture
def model():
    return tiny.llama(**tiny.SMALL, num_hidden_layers=1).save()


@pytest.fixture
def no_gpu(monkeypatch, tmp_path):
    (tmp_path / "vendors").mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "vendors"))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_list_says_why_there_is_no_gpu(program, no_gpu):
    listed = report(program, "--list-devices")
    assert [found["name"] for found in listed["devices"]] == ["cpu"]
    assert listed["unavailable"].keys() == {"cuda", "opencl"}
    lines = run(program, "--list-devices").stdout.splitlines()
    assert lines[0].startswith("cpu ")
    for line, (api, reason) in zip(lines[1:], listed["unavailable"].items(), strict=True):
        assert reason and line.split(maxsplit=2) == [api, "none", reason]


@pytest.mark.parametrize(
    "name", ["", "tpu", "Vulkan0", "cuda:", "cuda:-1", "cuda:1x", "cuda:4294967296", "cpu:1", "opencl 0"]
)
def test_what_is_no_device(name, model):
    assert f'opencl[:N], not "{name}"' in refusal("quantize", model, "out.gguf", "Q8_0", "--device", name)


def test_several_gpus(model):
    assert "--shard" in refusal("imatrix", model, "-dev", "CUDA0,CUDA1")


@pytest.mark.skipif(not shutil.which("parallel"), reason="GNU parallel is not installed")
def test_each_shard_gets_a_device(model):
    job = [ROOT / "scripts/cluster/on-parallel", "2", "out.gguf", *command("quantize", model, "Q8_0")]
    done = subprocess.run(job, env=os.environ | {"DEVICES": "cpu cuda:1"}, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and done.stderr.count("needs no GPU") == 1, done.stderr


@pytest.mark.parametrize("name", ["cuda", "opencl", "gpu"])
def test_a_gpu_that_is_named_must_be_there(name, model, no_gpu):
    reason = report("run", "--list-devices")["unavailable"].get(name, "no GPU was found")
    assert reason in refusal("quantize", model, "out.gguf", "Q8_0", "--calibrate", "--device", name)


def test_gpu_layers_without_a_gpu(model, no_gpu):
    plain = run("perplexity", model, *TEXT, "--json")
    assert "GPU" not in plain.stderr
    for options in [["-ngl", 99], ["-ngl", "all", "-mg", 1], ["-ngl", -1, "--max-memory", "1GiB"]]:
        done = run("perplexity", model, *TEXT, "--json", *options)
        assert done.stdout == plain.stdout and "on the CPU in spite of -ngl" in done.stderr
    for options in [["-ngl", 0], ["-dev", "none", "-ngl", 99], ["--device=CPU"]]:
        done = run("perplexity", model, *TEXT, "--json", *options)
        assert done.stdout == plain.stdout and "CPU" not in done.stderr


def test_a_job_that_runs_no_model_needs_no_gpu(model, no_gpu):
    run("imatrix", model, *TEXT)
    for program, *job in [
        ["quantize", model, "out.gguf", "Q8_0"],
        ["quantize", model, "Q8_0", "--calibrate", "--dry-run"],
        ["imatrix", "--in-file", "imatrix.gguf", "-o", "merged.gguf"],
        ["diff", model, model],
        ["run", model, "-p", "Hello", "--tokenize"],
    ]:
        assert "runs no model" in run(program, *job, "--device", "cuda").stderr


@pytest.mark.device
def test_spellings(model, device):
    api, index = device.split(":")
    done = run("perplexity", model, *TEXT, "--device", device)
    assert f"the work is done on {device}, " in done.stderr
    assert report("perplexity", model, *TEXT, "-dev", api.upper() + index)["device"]["name"] == device
    assert f"there is no device {api}:63" in refusal("perplexity", model, *TEXT, "--device", f"{api}:63")


@pytest.mark.device
def test_only_a_real_gpu_is_picked_or_mentioned(model, device):
    gpus = [found["name"] for found in report("run", "--list-devices")["devices"] if not found["is_cpu"]]
    picked = report("perplexity", model, *TEXT, "-ngl", 99).get("device", {"name": "cpu"})
    assert picked["name"] == [*gpus, "cpu"][0]
    assert ("--device cuda" in run("perplexity", model, *TEXT).stderr) == ("cuda:0" in gpus)


@pytest.mark.device
def test_the_memory_limit_counts_the_driver(model, device):
    job = [model, *TEXT, "--max-memory", "32MiB"]
    assert f"the driver of {device} alone took" in refusal("imatrix", *job, "--device", device)
    run("imatrix", *job, "-ngl", 99)
    assert Path("imatrix.gguf").exists()

"""The CUDA form of the kernels, the cache of compiled ones, and every way in which a GPU can let a job down."""

import os
import subprocess
from pathlib import Path

import pytest

from support import tiny
from support.gpu_faults import with_cuda_stand_in, with_fault
from support.programs import BUILD, refusal, run

pytestmark = pytest.mark.device

TEXT = ["-f", tiny.TEXT, "-c", 16, "--chunks", 2]


@pytest.fixture
def job():
    return ["imatrix", tiny.llama(**tiny.SMALL, num_hidden_layers=1).save(), *TEXT, "--device"]


def start(program, *arguments, env):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([BUILD / "tests" / program, *arguments], env=os.environ | env, **options)


def succeed(*processes):
    for process in processes:
        output, _ = process.communicate(timeout=900)
        assert process.returncode == 0, output


def cached():
    return {path: path.stat().st_ino for path in Path("cache/ggufkit/kernels").iterdir()}


def compile_one(**settings):
    return start("gpu_compile", "convolve", env=with_cuda_stand_in(XDG_CACHE_HOME=f"{Path.cwd()}/cache", **settings))


def test_every_kernel_compiles_as_cuda():
    succeed(start("gpu_compile", env=with_cuda_stand_in()))


def test_cudas_copies_and_products():
    """The card has less memory free than the driver would like to keep."""
    succeed(start("gpu_driver", "--device", "cuda", env=with_cuda_stand_in(STAND_IN_MEGABYTES="300")))


def test_the_cache_serves_processes_that_start_at_once_and_tells_cards_apart():
    succeed(*[compile_one() for _ in range(3)])
    first = cached()
    succeed(compile_one())
    assert first and cached() == first
    succeed(compile_one(STAND_IN_CAPABILITY="75"))
    assert len(cached()) == 2 * len(first)


@pytest.mark.parametrize("damage", [lambda whole: b"", lambda whole: whole[:-999] + b"?" + whole[-998:]])
def test_a_damaged_cache_is_mended(damage):
    succeed(compile_one())
    path = min(cached())
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)
    succeed(compile_one())
    assert path.read_bytes() != damaged


def test_a_cache_that_cannot_be_written():
    Path("cache").touch()
    succeed(compile_one())


def test_opencl_runs_what_it_cached(tmp_path):
    """PoCL keeps its own cache where it was."""
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "pocl/kcache")
    folders = {"XDG_CACHE_HOME": f"{tmp_path}/cache", "POCL_CACHE_DIR": os.environ.get("POCL_CACHE_DIR", str(usual))}
    succeed(start("gpu", "convolve", env=with_fault("nameless", **folders)))
    first = cached()
    succeed(start("gpu", "convolve", env=with_fault("nameless", **folders)))
    assert first and cached() == first


@pytest.mark.parametrize(
    ("fault", "cause", "remedy"),
    [
        ("missing:libOpenCL", "cannot load libOpenCL.so.1", "install it"),
        ("missing:clblast", "cannot load libclblast.so.1", "install CLBlast"),
        ("compile", "a broken compiler", "update its driver"),
        ("wrong:norm_rows", 'failed the check of "norms"', "update its driver"),
        ("full:1", "the GPU has too little memory", "close other programs"),
    ],
)
def test_opencl_fails_at_the_start(fault, cause, remedy, job):
    error = refusal(*job, "opencl", env=with_fault(fault))
    assert cause in error and remedy in error


@pytest.mark.parametrize(
    ("fault", "settings", "cause"),
    [
        ("missing:libcuda", {}, "cannot load libcuda.so.1; install NVIDIA's driver"),
        ("missing:libnvrtc", {}, "cannot load libnvrtc.so.13 or an older one; install the CUDA 13 toolkit"),
        ("missing:libcublas", {}, "cannot load libcublas.so.13 or an older one; install the CUDA 13 toolkit"),
        ("", {"STAND_IN_CAPABILITY": "61"}, "of compute capability 6.1; install a CUDA toolkit that can"),
        ("", {"STAND_IN_MEGABYTES": "0"}, "are free; close other programs"),
        ("", {"GGUF_GPU_MEMORY": "half"}, 'GGUF_GPU_MEMORY takes a size such as 500M, 2G or 4GiB, not "half"'),
    ],
)
def test_cuda_fails_at_the_start(fault, settings, cause, job):
    assert cause in refusal(*job, "cuda", env=with_cuda_stand_in(**with_fault(fault), **settings))


def test_a_device_is_lost_in_the_last_steps(job):
    run(*job, "opencl", "-o", "whole.gguf", env=with_fault(GPU_LAUNCHES="launches"))
    launches = int(Path("launches").read_text())
    for moment in [launches - 10, launches]:
        error = refusal(*job, "opencl", env=with_fault(f"lost:{moment}"))
        assert "(OpenCL error -5); try again, or use --device cpu" in error


def test_the_profile_names_each_step_and_changes_nothing(job):
    assert "(read)" not in run(*job, "opencl", "-o", "plain.gguf").stderr
    notes = run(*job, "opencl", "-o", "timed.gguf", env={"GGUF_GPU_PROFILE": "1"}).stderr
    assert "(read)" in notes and "in all" in notes
    assert Path("timed.gguf").read_bytes() == Path("plain.gguf").read_bytes()

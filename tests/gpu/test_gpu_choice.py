"""Choosing among GPUs, where CUDA has a card that computes nothing."""

from support import tiny
from support.gpu_faults import with_cuda_stand_in
from support.programs import refusal, report, run

TEXT = ["-f", tiny.TEXT, "-c", 16, "--chunks", 1]


def test_a_gpu_that_fails_its_check_is_not_used(tmp_path):
    env = with_cuda_stand_in(OCL_ICD_VENDORS=str(tmp_path / "none"))
    job = [tiny.llama(**tiny.SMALL, num_hidden_layers=1).save(), *TEXT]
    assert [found["name"] for found in report("run", "--list-devices", env=env)["devices"]] == ["cpu", "cuda:0"]
    cause = refusal("perplexity", *job, "--device", "gpu", env=env).partition("error: ")[2]
    done = run("perplexity", *job, "-ngl", 99, env=env)
    assert f"in spite of -ngl: {cause}" in done.stderr and done.stdout == run("perplexity", *job).stdout
    assert "no GPU of that number" in run("perplexity", *job, "-ngl", 99, "-mg", 1, env=env).stderr

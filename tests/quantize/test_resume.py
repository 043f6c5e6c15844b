"""gguf-quantize --resume."""

import signal
import subprocess
import time
from pathlib import Path

import pytest

from kept.write import layers_done
from support import tiny
from support.models import converted, quantized
from support.programs import command, refusal, run

SHORT = ["--calibrate", "-c", 128, "--chunks", 16]
WORK = Path("out.gguf.resume")


def kill_after(layers, job):
    with subprocess.Popen(command("quantize", *job, "-t", 1), stderr=subprocess.DEVNULL) as process:
        while layers_done(WORK) < layers and process.poll() is None:
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("out.gguf").exists()


@pytest.mark.parametrize("folding", [[], ["--fold"]], ids=["plain", "folded"])
def test_a_killed_run_goes_on_to_the_same_bytes(folding):
    checkpoint = tiny.llama(num_hidden_layers=8)
    plain = [converted(checkpoint), "out.gguf", "Q4_K_M", *SHORT, "--resume"]
    job = [*plain, *folding]
    kill_after(2, job)
    assert WORK.stat().st_mode & 0o077 == 0

    checkpoint.tensors["model.layers.0.mlp.up_proj.weight"][7, 7] += 1
    changed = converted(checkpoint, "--set", "general.name=model", name="changed")
    other_folding = plain if folding else [*plain, "--fold"]
    for other in ([changed, *job[1:]], other_folding, [*job, "--chunks", 15], [*job, "--pure"]):
        assert "another job" in refusal("quantize", *other)

    kill_after(layers_done(WORK) + 1, job)
    assert f"going on after layer {layers_done(WORK)} of 8" in run("quantize", *job).stderr
    assert not WORK.exists()
    whole = quantized(job[0], "Q4_K_M", *SHORT, *folding, name="whole.gguf")
    assert Path("out.gguf").read_bytes() == Path(whole).read_bytes()


def test_damage_is_never_used():
    job = [converted(tiny.llama(num_hidden_layers=8)), "out.gguf", "Q4_0", *SHORT, "--resume"]
    kill_after(2, job)
    intact, done = WORK.read_bytes(), layers_done(WORK)
    header, states = 32, 128 * 16 * 256 * 4
    in_use, tensors = header + done % 2 * states, header + 2 * states
    for offset in (7, 8, 16, 24, in_use, in_use + states - 1, tensors, tensors + 300_000, len(intact) - 4):
        damaged = bytearray(intact)
        damaged[offset] ^= 1
        WORK.write_bytes(damaged)
        assert "out.gguf.resume: it is damaged" in refusal("quantize", *job), offset
        assert WORK.read_bytes() == damaged
    WORK.write_bytes(intact[:-100])
    assert "damaged" in refusal("quantize", *job)

    WORK.write_bytes(intact[:tensors] + bytes(64) + intact[tensors + 64 :])
    assert "starts from the beginning" in run("quantize", *job, "--force").stderr
    assert Path("out.gguf").read_bytes() == Path(quantized(job[0], "Q4_0", *SHORT, name="whole.gguf")).read_bytes()


def test_resume_leaves_somebody_elses_file_alone():
    WORK.write_text("notes of some value, and long enough for a header")
    job = [converted(tiny.llama()), "out.gguf", "Q4_0", *SHORT, "--resume", "--force"]
    assert "not a work file" in refusal("quantize", *job)
    assert WORK.read_text().startswith("notes")

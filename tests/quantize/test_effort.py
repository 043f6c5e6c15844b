"""--effort, and the time that a job announces."""

import re
import subprocess
from pathlib import Path

import pytest

from support import tiny
from support.models import bytes_of, converted, keys_of, quantized
from support.programs import command, refusal, report, run
from support.releases import release, source, tensors_of

SHORT = ["-c", 64, "--chunks", 8]
KEY = "ggufkit.calibration."


@pytest.fixture
def model():
    return converted(tiny.lifelike(tiny.llama(**tiny.SMALL, num_hidden_layers=2)))


def test_normal_is_the_default_and_leaves_no_mark(model):
    assert report("quantize", model, "default.gguf", "Q4_0", "--calibrate", *SHORT)["effort"] == "normal"
    named = quantized(model, "Q4_0", "--effort", "normal", *SHORT)
    assert Path(named).read_bytes() == Path("default.gguf").read_bytes()
    assert KEY + "effort" not in keys_of(named)
    assert "effort" not in report("quantize", model, "plain.gguf", "Q4_0")


@pytest.mark.parametrize(("options", "chunks"), [([], 8), (["-c", 100], 41), (["--chunks", 11], 11)])
def test_fast_takes_4096_tokens_unless_told(model, options, chunks):
    assert report("quantize", model, "out.gguf", "Q4_0", "--effort", "fast", *options)["effort"] == "fast"
    keys = keys_of("out.gguf")
    assert (keys[KEY + "effort"], keys[KEY + "chunk_count"]) == ("fast", chunks)


def test_fast_samples_all_of_a_users_text(model):
    text = Path(tiny.TEXT).read_text()[:20_000]
    Path("a.txt").write_text(text + "the first ending " * 400)
    Path("b.txt").write_text(text + "another, 1234567 " * 400)

    def tensors(*options):
        return [bytes_of(quantized(model, "Q4_0", "--effort", "fast", "-f", f, *options)) for f in ("a.txt", "b.txt")]

    spread, first = tensors(), tensors("--chunks", 8)
    assert spread[0] != spread[1] and first[0] == first[1]


def test_fast_takes_a_short_text_whole(model):
    Path("short.txt").write_text(Path(tiny.TEXT).read_text()[:3000])
    counts = {
        keys_of(quantized(model, "Q4_0", "-f", "short.txt", "--effort", effort))[KEY + "chunk_count"]
        for effort in ("fast", "normal")
    }
    assert len(counts) == 1


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_shards_join_only_at_one_effort(effort):
    model = converted(tiny.llama(num_hidden_layers=2))
    job = [model, "out.gguf", "Q4_0", *SHORT, "--effort"]
    for states in (["--states"], []):
        for shard in (1, 2):
            run("quantize", *job, effort, "--shard", f"{shard}/2", "-t", shard, *states)
    run("edit", "out-00001-of-00002.gguf", "--merge")
    whole = quantized(model, "Q4_0", *SHORT, "--effort", effort, "-t", 64, name="whole.gguf")
    assert Path("out.gguf").read_bytes() == Path(whole).read_bytes()
    assert "made from another" in refusal("quantize", *job, "normal", "--shard", "2/2")


def test_refusals(model):
    assert "fast" in refusal("quantize", model, "out.gguf", "Q4_0", "--effort", "9")
    assert "--effort calibrates" in refusal("quantize", model, "Q4_0", "--effort", "fast", "--imatrix", "x.gguf")


def test_a_release_of_another_effort_is_made_again():
    model = source()
    release(model, "--mixes", "Q4_0")
    assert "--effort" not in Path("out/README.md").read_text()
    (plan,) = release(model, "--mixes", "Q4_0", "--effort", "best", "--dry-run")["outputs"]
    assert (plan["effort"], plan["action"]) == ("best", "make")
    made = release(model, "--mixes", "Q4_0", "--effort", "best")["outputs"][0]["output"]
    assert " --effort best" in Path("out/README.md").read_text()
    alone = quantized(model, "Q4_0", "--effort", "best", "-f", tiny.TEXT, "-c", 32, "--chunks", 2)
    assert tensors_of(made) == tensors_of(alone)


def test_a_long_job_says_so_before_any_work():
    """It is stopped at its first line."""
    model = tiny.llama(num_hidden_layers=1, intermediate_size=1 << 13, hidden_size=768).save()
    Path("long.txt").write_text(Path(tiny.TEXT).read_text() * 16)
    line = command("quantize", model, "out.gguf", "IQ2_S", "-f", "long.txt", "-t", 1)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as job:
        said = job.stderr.readline()
        job.terminate()
    assert re.fullmatch(r"gguf-quantize: note: this will take about \d.* (s|min)\n", said)

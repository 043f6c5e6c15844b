"""Bad input, a full disk and signals: the cause is named, and nothing is left behind."""

import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import container, tiny
from support.models import converted, write_sparse
from support.programs import command, disk_full_at, file_states, refusal, run, success

TEXT = ["-f", tiny.TEXT, "-c", 32, "--chunks", 1]
JOBS = {  # Each writes the file "out".
    "quantize": ["out", "Q4_0"],
    "imatrix": [*TEXT, "-o", "out"],
    "perplexity": [*TEXT, "--kl-divergence-base", "out"],
    "run": ["--tokens", "5,6,7", "-n", 1, "--logits", "out"],
}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 269060552\n"

every_program = pytest.mark.parametrize("program", JOBS)


def small():
    return tiny.llama(**tiny.SMALL)


@every_program
@pytest.mark.parametrize("path", ["model.gguf", "model/model.safetensors"])
def test_files_that_are_not_whole(program, path):
    converted(small())
    content = Path(path).read_bytes()
    for damaged, cause in ((content[:-100], "cut short"), (content[:200], "cut short"), (LFS_POINTER, "LFS")):
        Path(path).write_bytes(damaged)
        error = refusal(program, Path(path).parts[0], *JOBS[program])
        assert path in error and cause in error


@every_program
def test_foreign_and_absent_files(program):
    Path("page.gguf").write_text("<!DOCTYPE html><html><body>Sign in to continue</body></html>")
    assert "page.gguf: not a GGUF file: it is a web page" in refusal(program, "page.gguf", *JOBS[program])
    assert "absent.gguf" in refusal(program, "absent.gguf", *JOBS[program])


@every_program
def test_a_checkpoint_of_an_unknown_architecture(program):
    folder = tiny.llama(**tiny.SMALL, model_type="novel", architectures=["NovelForCausalLM"]).save()
    assert "novel" in refusal(program, folder, *JOBS[program]).lower()


@every_program
def test_a_gguf_of_an_unknown_architecture_can_only_be_quantized(program):
    model = converted(small(), "--set", "general.architecture=novel", "--allow-inexact")
    assert "novel" in refusal(program, model, *JOBS[program], *["--verify"] * (program == "quantize"))
    run("quantize", model, *JOBS["quantize"])


@every_program
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("tensor", ["layers.1.mlp.up_proj", "layers.0.self_attn.k_proj", "norm"])
def test_weights_that_are_not_finite(program, tensor, value):
    checkpoint = small()
    checkpoint.tensors[f"model.{tensor}.weight"].flat[-1] = value
    options = ["--process-output"] * (program == "imatrix")
    assert "NaN or infinity" in refusal(program, checkpoint.save(), *JOBS[program], *options)


@pytest.mark.parametrize("program", ["perplexity", "run"])
@pytest.mark.parametrize("kind", ["f32", "q8_0"])
def test_nan_is_not_rounded_away_with_the_activations(program, kind):
    model = Path(converted(small(), "--outtype", kind))
    norm = small().tensors["model.layers.0.post_attention_layernorm.weight"].tobytes()
    model.write_bytes(model.read_bytes().replace(norm, np.float32("nan").tobytes() + norm[4:]))
    assert "NaN or infinity" in refusal(program, model, *JOBS[program])


@pytest.mark.parametrize("mix", ["Q4_0", "Q4_K_M", "Q6_K", "Q8_0", "F16"])
def test_a_weight_too_large_for_its_type(mix):
    checkpoint = tiny.llama(num_hidden_layers=1)
    checkpoint.tensors["model.layers.0.mlp.up_proj.weight"][3, 5] = 1e30
    error = refusal("quantize", checkpoint.save(), "out", mix)
    assert "blk.0.ffn_up.weight" in error and "too large" in error


@pytest.mark.parametrize("program", [*JOBS, "convert"])
def test_a_full_disk_leaves_nothing_and_spares_the_file_that_was_there(program):
    """At the last byte, the error may only show when the file is closed."""
    line = [program, small().save(), *JOBS.get(program, ["-o", "out"]), "--force"]
    success(*line, writes="out")
    size = Path("out").stat().st_size
    Path("out").unlink()
    for _ in ("without an earlier file", "with one"):
        for room in (100, size - 1):
            error = refusal(*line, preexec_fn=disk_full_at(room))
            assert "error: out: " in error and "too large" in error
        Path("out").write_text("earlier work")


def has_output_open(process, model):
    paths = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        try:
            paths.append(link.readlink())
        except FileNotFoundError:
            continue
    return any(path.parent == Path.cwd() and path.name != model for path in paths)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc to see that the writing has begun")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda ending: ending.name)
@pytest.mark.parametrize("options", [[], ["--split-max-size", "20M"]], ids=["whole", "split"])
def test_a_signal_while_writing(ending, options):
    model = write_sparse(container.llama().keys, {f"blk.{i}.ffn_up.weight": (4096, 8192) for i in range(8)})
    before = file_states()
    with subprocess.Popen(
        command("quantize", model, "out.gguf", "Q2_K", "-t", 2, *options),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not has_output_open(process, model):
            pass
        process.send_signal(ending)
        assert "error: interrupted by a signal" in process.stderr.read()
    assert process.returncode == -ending
    assert file_states() == before

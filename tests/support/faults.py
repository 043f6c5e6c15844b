"""Minute jobs of every kind, to be run hundreds of times while tests/faults.c makes things go wrong."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import stored, tiny, torch_file
from support.programs import BUILD, command, run

needs_preloading = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")

TEXT = "-f text.txt -c 16 --chunks 2"


def _checkpoint():
    tokens = ["<s>", "</s>", "a", "b", "Ġ", "ab", "Ġab", "ba"]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    checkpoint = tiny.llama(**sizes, vocab_size=len(tokens), bos_token_id=0, eos_token_id=1)
    vocabulary = {token: i for i, token in enumerate(tokens)}
    checkpoint.tokenizer = {
        "added_tokens": [{"id": i, "content": tokens[i], "special": True} for i in (0, 1)],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["a b", "Ġ ab", "b a"]},
    }
    template = "{% for m in messages %}<s>{{ m.content | trim }}</s>{% endfor %}"
    checkpoint.tokenizer_config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    return checkpoint


def write_inputs():
    checkpoint = _checkpoint()
    (checkpoint.save("folder") / "README.md").write_text("---\nlicense: mit\ntags: [a]\n---\n")
    (replace(checkpoint, tensors={}).save("torch") / "model.safetensors").unlink()
    torch_file.save(checkpoint.tensors, "torch/pytorch_model.bin")
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 1}))
    name = "base_model.model.model.layers.0.mlp.up_proj.lora_{}.weight"
    factors = {name.format("A"): np.ones((1, 32), np.float32), name.format("B"): np.ones((32, 1), np.float32)}
    stored.save_file(factors, "lora/adapter_model.safetensors")
    Path("text.txt").write_text("".join(np.random.default_rng(0).choice([*"ab "], 2000)))
    run("convert", "folder", "-o", "model.gguf")
    run("imatrix", "model.gguf", *TEXT.split(), "-o", "imatrix.gguf")
    run("imatrix", "model.gguf", *TEXT.split(), "-o", "set.gguf", "--shard", "1/1")
    run("quantize", "model.gguf", "staged.gguf", "Q4_0", *TEXT.split(), "--shard", "1/1", "--states")
    run("perplexity", "model.gguf", *TEXT.split(), "--kl-divergence-base", "logits")
    run("quantize", "model.gguf", "q4.gguf", "Q4_0")


def snapshot():
    """The content of each file in the working folder, and None for each folder."""
    return {str(path): None if path.is_dir() else path.read_bytes() for path in Path().rglob("*")}


def restore(wanted, present):
    for name in sorted(present.keys() - wanted.keys(), reverse=True):
        (shutil.rmtree if present[name] is None else os.unlink)(name)
    for name, content in sorted(wanted.items()):
        if content is None:
            Path(name).mkdir(exist_ok=True)
        elif present.get(name) != content:
            Path(name).write_bytes(content)


def line_of(job):
    """With one thread, events come in the same order each time."""
    return [*command(*job.split()), *["-t", "1"] * (" -t " not in job), "--quiet"]


def _environment(fault, moment, **settings):
    settings |= {"LD_PRELOAD": str(BUILD / "tests/faults.so"), "FAULT": f"{fault} {moment}"}
    settings["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return os.environ | settings


@contextmanager
def stopped(job, moment):
    """The job waits before that change on disk. After the block it has ended, and has a `returncode`."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(line_of(job), env=_environment("stop", moment), **quiet) as process:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        try:
            yield process
        finally:
            process.send_signal(signal.SIGCONT)


def run_with(job, fault, moment, **settings):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "errors": "replace", "timeout": 300}
    return subprocess.run(line_of(job), env=_environment(fault, moment, **settings), **options)


class Rehearsal:
    """Runs a job undisturbed, to learn its result and the moments at which a fault can strike."""

    def __init__(self, job, fault, **settings):
        self.job, self.fault, self.settings, self.before = job, fault, settings, snapshot()
        done = run_with(job, fault, 0, **settings)
        assert done.returncode in (0, 1), done.stderr
        self.status, self.stdout, self.after = done.returncode, done.stdout, snapshot()
        self.events = int(done.stderr.rpartition("fault events: ")[2])
        assert self.events > 0
        restore(self.before, self.after)

    def strikes(self, most=None):
        """Yields each moment, or `most` evenly spread, its finished process, and the files that this left."""
        step = -(-self.events // most) if most else 1
        for moment in range(-(-step // 2), self.events + 1, step):
            done, files = run_with(self.job, self.fault, moment, **self.settings), snapshot()
            yield moment, done, files
            restore(self.before, snapshot())

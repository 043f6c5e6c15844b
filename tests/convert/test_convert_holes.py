"""Zeros that an unfinished download leaves are refused, and those that a model may have are not."""

import json
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from kept.write import MODEL, READING
from support import families, tiny
from support.models import converted, values_of
from support.programs import refusal, run

UP, EMBEDDING, HEAD = "model.layers.1.mlp.up_proj.weight", "model.embed_tokens.weight", "lm_head.weight"


def punch(folder, name, start, size):
    with (folder / "model.safetensors").open("r+b") as file:
        length = struct.unpack("<Q", file.read(8))[0]
        file.seek(8 + length + json.loads(file.read(length))[name]["data_offsets"][0] + start)
        file.write(bytes(size))
    return folder


@pytest.mark.parametrize(
    "job",
    [
        ["convert", "-o", "out.gguf"],
        ["quantize", "out.gguf", "Q4_0"],
        ["quantize", "out.gguf", "Q4_0", *READING],
    ],
)
def test_weights_whose_end_never_arrived(job):
    weights = shutil.copytree(MODEL, Path("model")) / "model.safetensors"
    size = weights.stat().st_size
    os.truncate(weights, size - 10_000)
    os.truncate(weights, size)
    message = refusal(job[0], "model", *job[1:])
    assert all(words in message for words in ("model.safetensors holds only zeros", "--allow-inexact"))
    assert run(job[0], "model", *job[1:], "--allow-inexact").stderr.count("unfinished download") == 1


@pytest.mark.parametrize(
    ("checkpoint", "name", "start"),
    [
        (tiny.llama, UP, 100_000),
        (lambda: tiny.llama(intermediate_size=1024), UP, 512 * 1024 - 4000),  # Two threads read a part each.
        (tiny.llama, "model.layers.0.self_attn.q_proj.weight", 30_100),
        (tiny.llama, EMBEDDING, 600 * 1024 - 8000),
        (tiny.gpt2, "transformer.h.1.mlp.c_fc.weight", 5000),
        (lambda: families.checkpoint("mixtral-stacked"), "model.layers.0.mlp.experts.down_proj", 70_100),
    ],
)
def test_a_small_hole_within_a_matrix(checkpoint, name, start):
    folder = punch(checkpoint().save(), name, start, 8000)
    assert f"{name} in model.safetensors holds only zeros for 8000 of" in refusal("convert", folder, "-t", 2)


@pytest.mark.parametrize(("name", "rows"), [(UP, np.s_[:]), (UP, np.s_[100:200]), (HEAD, np.s_[400:])])
def test_many_whole_rows(name, rows):
    checkpoint = tiny.llama()
    checkpoint.tensors[name][rows] = 0
    assert name in refusal("convert", checkpoint.save())


def test_zeros_that_a_model_may_have():
    checkpoint = tiny.llama(vocab_size=1024, attention_bias=True)
    tensors, layer = checkpoint.tensors, "model.layers.0"
    tensors[EMBEDDING][tiny.VOCABULARY :] = tensors[HEAD][tiny.VOCABULARY :] = 0
    tensors[EMBEDDING][:3] = tensors[UP][40:56] = tensors[UP][-8:] = tensors[UP][100:300:2] = 0
    tensors[f"{layer}.mlp.down_proj.weight"][:, 200:] = tensors[f"{layer}.self_attn.q_proj.bias"][:] = 0
    gate = tensors[f"{layer}.mlp.gate_proj.weight"]
    gate[np.abs(gate) < gate.std()] = 0
    np.testing.assert_array_equal(values_of(converted(checkpoint))["blk.1.ffn_up.weight"], tensors[UP])


def test_running_such_a_checkpoint_gives_a_note():
    folder = punch(tiny.llama().save(), UP, 100_000, 8000)
    assert "unfinished download" in run("run", folder, "-p", "a", "-n", 1).stderr


def test_a_gguf_file_with_a_matrix_of_zeros_gets_a_note():
    checkpoint = tiny.llama(**tiny.SMALL)
    checkpoint.tensors[UP][:] = 0
    model = converted(checkpoint, "--allow-inexact")
    assert "blk.1.ffn_up.weight holds only zeros" in run("quantize", model, "out.gguf", "Q8_0").stderr

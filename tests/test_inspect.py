"""gguf-inspect's views."""

import contextlib
import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest

from support import container, tiny
from support.container import File, Tensor
from support.programs import command, llama, refusal, report, run


def summary(path):
    return {line[:15].strip(): " ".join(line[15:].split()) for line in run("inspect", path).stdout.splitlines()}


def test_summary_of_a_model():
    model = container.llama()
    model.keys |= {"general.file_type": ("u32", 7), "tokenizer.chat_template": ("str", "{{ messages }}")}
    model.tensors["blk.0.ffn_up.weight"] = Tensor((64, 96), bytes(192 * 34), container.Q8_0)
    lines = summary(model.write())
    values, stored = 41408, sum(len(tensor.data) for tensor in model.tensors.values())
    assert lines["name"] == "Tiny"
    assert lines["architecture"] == "llama, 1 layers, width 64, feed-forward 96, 2 heads"
    assert lines["parameters"] == "41.4 k in 11 tensors"
    assert lines["precision"] == f"{8 * stored / values:.2f} bits per weight, labelled Q8_0"
    assert f"({len(model.encode())} bytes)" in lines["size"]
    assert lines["context"] == "256 tokens"
    assert lines["tokenizer"] == "gpt2, pre-tokenizer gpt-2, 100 tokens"
    assert lines["stop tokens"] == "<|stop|> (98), <|im_end|> (99)"
    assert lines["chat template"].startswith("14 bytes")
    assert lines["ffn_up"] == "6.53 kB 4.4% 8.50 1 Q8_0"
    found = report("inspect", "model.gguf")
    assert (found["parameters"], found["bytes"], found["bpw"]) == (values, len(model.encode()), 8 * stored / values)


def test_partial_files_have_a_summary_and_a_note():
    model = container.llama()
    assert "has no tensors" in run("inspect", File(model.keys).write()).stderr
    assert summary("model.gguf")["parameters"].startswith("none")
    assert "has no tokenizer" in run("inspect", File({}, model.tensors).write()).stderr
    assert [summary("model.gguf")[line] for line in ("architecture", "tokenizer")] == ["none", "none"]


def test_an_imatrix_is_no_model():
    keys = {"general.type": ("str", "imatrix"), "imatrix.datasets": ("str", ["wiki.txt"])}
    keys |= {"imatrix.chunk_count": ("u32", 3), "imatrix.chunk_size": ("u32", 512)}
    tensors = {"a.in_sum2": Tensor((8,), bytes(32)), "a.counts": Tensor((1,), bytes(4))}
    lines = summary(File(keys, tensors).write())
    assert lines.pop("size")
    assert list(lines.values()) == ["importance matrix for 1 tensor", "3", "512 tokens", "[wiki.txt]"]
    assert run("inspect", "model.gguf", "--check").stdout == "no faults\n"
    del keys["imatrix.chunk_size"], tensors["a.counts"]
    faults = run("inspect", File(keys, tensors).write(), "--check", status=1).stdout
    assert re.search("chunk_size: it is missing.*\n.*come with a.counts", faults)


def test_lists_of_keys_and_tensors():
    path = container.llama().write()
    rows = [line.split() for line in run("inspect", path, "--keys", "--tensors").stdout.splitlines()]
    assert ["tokenizer.ggml.token_type", "i32[100]", "[1,", "1,", "1,", "1,", "...]"] in rows
    assert ["blk.0.ffn_down.weight", "F32", "[96,", "64]", "24576"] in rows


@pytest.mark.parametrize(
    ("kind", "value", "printed"),
    [
        ("str", b"a\n\x1b\0\xff" * 1000, "a\n\x1b\0\udcff" * 1000),
        ("u64", 2**64 - 1, "18446744073709551615\n"),
        ("f32", 1e-5, "1e-05\n"),
        ("f32", 100000, "100000\n"),
        ("f64", float("-inf"), "-inf\n"),
        ("bool", 1, "true\n"),
        ("str", ["a\nb"] * 1000, json.dumps(["a\nb"] * 1000) + "\n"),
    ],
    ids=range(7),
)
def test_get_is_raw_and_whole(kind, value, printed):
    assert run("inspect", File({"key": (kind, value)}).write(), "--get", "key").stdout == printed


def test_get_of_an_absent_key():
    assert "key general.nmae: there is no such key" in refusal("inspect", File().write(), "--get", "general.nmae")


def test_json_combines_with_everything():
    found = report("inspect", container.llama().write(), "--get", "general.name", "--check", "--hash")
    assert found["metadata"] == {"general.name": "Tiny"}
    assert found["check"] == {"faults": 0, "warnings": 0, "unchecked": 0, "findings": []}
    assert list(found["xxh64"]["tensors"]) == [tensor["name"] for tensor in found["tensors"]]


@pytest.mark.parametrize("options", ["", "--keys", "--tensors", "--check", "--hash", "--json", "--get general.name"])
def test_no_control_character_reaches_a_terminal(options):
    evil, model = "evil\x1b[2J\x07\x9b", container.llama()
    model.keys |= {"general.name": ("str", evil), evil: ("str", [evil]), "tokenizer.ggml.pre": ("str", evil)}
    model.tensors[evil] = Tensor((8,), bytes(32))
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(command("inspect", model.write(), "-q", *options.split()), stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to say that the other side has closed.
            while piece := os.read(ours, 1 << 16):
                shown += piece
    os.close(ours)
    assert b"evil\\" in shown
    assert not re.search("[\x1b\x07\x9b]", shown.decode())


@pytest.mark.real
def test_hash_prints_the_lines_of_llama_cpp():
    model = container.llama()
    model.tensors["long"] = Tensor.of(np.arange(1_000_001, dtype=np.float32))
    model.tensors["blocks"] = Tensor((320, 1000), np.random.default_rng(0).bytes(340_000), container.Q8_0)
    assert run("inspect", model.write(), "--hash").stdout == llama("gguf-hash", "model.gguf").stdout


def test_hash_of_nothing():
    path = File({}, {"t": Tensor((0, 3), b"")}).write()
    assert (
        run("inspect", path, "--hash").stdout
        == f"xxh64     ef46db3751d8e999  {path}:t\nxxh64     ef46db3751d8e999  {path}\n"
    )


def test_one_huge_row_is_hashed_in_flat_memory():
    path, size = File({}, {"row": Tensor((1 << 26,), b"")}).write(), 1 << 28
    os.truncate(path, os.path.getsize(path) + size)
    # A child inherits its parent's peak, so a small shell must start it.
    probe = ["sh", "-c", '"$@" >/dev/null & while grep VmHWM /proc/$!/status; do :; done; wait $!', "sh"]
    done = subprocess.run(probe + command("inspect", path, "--hash"), capture_output=True, text=True, check=True)
    assert max(map(int, re.findall(r"\d+", done.stdout))) * 1024 < size / 4


@pytest.mark.parametrize("family", [tiny.llama, tiny.gpt2])
def test_a_checkpoint_looks_like_its_conversion(family):
    folder = family().save()
    run("convert", folder, "-o", "model.gguf")
    before, after = (report("inspect", path, "--hash", "--check") for path in (folder, "model.gguf"))
    assert before["check"]["findings"] == after["check"]["findings"] == []
    assert (before["tensors"], before["xxh64"]) == (after["tensors"], after["xxh64"])
    assert "Hugging Face checkpoint" in summary(folder)["size"]

"""gguf-inspect's views."""

import contextlib
import hashlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

from support import container, tiny
from support.container import File, Tensor
from support.models import converted, write_sparse
from support.programs import command, llama, peak_memory, refusal, report, run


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


def test_an_imatrix_in_the_older_format():
    run("imatrix", tiny.llama(**tiny.SMALL).save(), "-c", 32, "--chunks", 2, "--output-format", "dat")
    lines = summary("imatrix.dat")
    assert (lines["type"], lines["chunks"]) == ("importance matrix for 14 tensors", "2") and ".dat" in lines["size"]
    run("imatrix", "--in-file", "imatrix.dat")
    assert report("diff", "imatrix.dat", "imatrix.gguf")["identical"]
    os.truncate("imatrix.dat", 1000)
    assert "cut short" in refusal("inspect", "imatrix.dat")


def test_an_adapter():
    keys = {"general.type": ("str", "adapter"), "general.architecture": ("str", "llama")}
    keys |= {"adapter.type": ("str", "lora"), "adapter.lora.alpha": ("f32", 16)}
    factors = {"a": np.zeros((8, 64), np.float32), "b": np.zeros((96, 8), np.float32)}
    tensors = {f"blk.0.ffn_up.weight.lora_{side}": Tensor.of(values) for side, values in factors.items()}
    lines = summary(File(keys, tensors).write())
    assert lines["adapter"] == "LoRA for 1 tensor, rank 8, alpha 16" and lines["ffn_up"].endswith("2 F32")
    run("inspect", "model.gguf", "--check")
    tensors.popitem()
    assert (
        "come with blk.0.ffn_up.weight.lora_b"
        in run("inspect", File(keys, tensors).write(), "--check", status=1).stdout
    )


def test_a_huge_file_costs_only_its_header():
    model = container.llama()
    path = write_sparse(model.keys, {f"blk.{i}.ffn_up.weight": (1 << 15, 1 << 16) for i in range(94)})
    output, peak = peak_memory("inspect", path, "--memory", "--json")
    assert json.loads(output)["memory"]["weights"] == 94 << 32 and peak < 16 << 20


def test_statistics_are_those_of_numpy():
    random = np.random.default_rng(0)
    values = (random.standard_t(3, (301, 999)) + 1000).astype(np.float32)
    values[7, :5] = [0, 0, np.nan, np.inf, -np.inf]
    arrays = {"wide": values, "nan": np.float32([np.nan]), "same": np.full(9, 2, np.float16)}
    model = File({}, {name: Tensor.of(array) for name, array in arrays.items()})
    for kind in (GGMLQuantizationType.Q4_K, GGMLQuantizationType.IQ2_S, GGMLQuantizationType.TQ1_0):
        blocks = random.integers(0, 64, (5, GGML_QUANT_SIZES[kind][1]), np.uint8)
        model.tensors[kind.name], arrays[kind.name] = (
            Tensor((256, 5), blocks.tobytes(), kind),
            quants.dequantize(blocks, kind),
        )
    found = report("inspect", model.write(), "--stats", "-t", 3)
    assert found == report("inspect", "model.gguf", "--stats", "-t", 1)
    for tensor in found["tensors"]:
        stats, stored = tensor["stats"], arrays[tensor["name"]]
        finite = np.float64(stored[np.isfinite(stored)])
        assert (stats["zeros"], stats["non_finite"]) == (np.sum(stored == 0), stored.size - finite.size)
        if not finite.size:
            assert stats["min"] is stats["rms"] is None
            continue
        expected = [finite.min(), finite.max(), finite.mean(), np.mean(finite**2) ** 0.5, finite.std()]
        assert [stats[name] for name in ("min", "max", "mean", "rms", "deviation")] == pytest.approx(expected)
        assert stats["outliers"] == np.sum(abs(finite - finite.mean()) > 6 * finite.std())
        assert sum(stats["histogram"]) == finite.size - stats["outliers"]
    assert re.search(r"\nsame +F16 +2 +2 +2 +2 +0 +0 +0\n", run("inspect", "model.gguf", "--stats").stdout)


def test_memory():
    model = container.llama()
    found = report("inspect", model.write(), "--memory", "-c", 1000, "-ctk", "q8_0")["memory"]
    assert found["weights"] == sum(len(tensor.data) for tensor in model.tensors.values())
    assert found["kv_cache"] == 1024 * (2 * 34 + 64 * 2)
    assert found["total"] == found["weights"] + found["kv_cache"] + found["buffers"]
    assert "for 256 tokens, keys in F16" in run("inspect", "model.gguf", "--memory").stdout
    assert "do not divide into Q4_0" in refusal(
        "inspect", converted(tiny.llama(**tiny.SMALL), name="narrow"), "--cache-type", "q4_0"
    )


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


VIEWS = ["", "--keys", "--tensors", "--stats", "--check", "--hash", "--json", "--get general.name"]
OTHERS = ["diff sound.gguf", "diff sound.gguf --json", "edit --remove general.name"]


@pytest.mark.parametrize("line", [f"inspect {view}" for view in VIEWS] + OTHERS)
def test_no_control_character_reaches_a_terminal(line):
    evil, model = "evil\x1b[2J\x07\x9b", container.llama()
    model.write("sound.gguf")
    model.keys |= {"general.name": ("str", evil), evil: ("str", [evil]), "tokenizer.ggml.pre": ("str", evil)}
    model.tensors[evil] = Tensor((8,), bytes(32))
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(command(*line.split(), "-m", model.write(), "-q"), stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to say that the other side has closed.
            while piece := os.read(ours, 1 << 16):
                shown += piece
    os.close(ours)
    assert b"evil\\" in shown
    assert not re.search("[\x1b\x07\x9b]", shown.decode())


def test_text_cannot_reverse_the_rest_of_its_line():
    assert summary(File({"general.name": ("str", "a\u202eb")}).write())["name"] == "a\\xe2\\x80\\xaeb"


def test_json_holds_any_bytes():
    model = File({b"k\0\xff": ("str", b"v\0\xc3")}, {b"t\xff": Tensor((1,), bytes(4))}).write()
    found = json.loads(run("inspect", model, "--json").stdout.encode("ascii"))
    assert (found["metadata"], found["tensors"][0]["name"]) == ({"k\0\ufffd": "v\0\ufffd"}, "t\ufffd")
    changed = report("diff", model, File().write("empty.gguf"), status=1)["keys"][0]
    assert (changed["key"], changed["a"]) == ("k\0\ufffd", "v\0\ufffd")


@pytest.mark.real
def test_hash_prints_the_lines_of_llama_cpp():
    model = container.llama()
    model.tensors["long"] = Tensor.of(np.arange(1_000_001, dtype=np.float32))
    model.tensors["blocks"] = Tensor((320, 1000), np.random.default_rng(0).bytes(340_000), container.Q8_0)
    assert run("inspect", model.write(), "--hash").stdout == llama("gguf-hash", "model.gguf").stdout
    Path("manifest").write_text(llama("gguf-hash", "--all", "model.gguf").stdout)
    assert report("inspect", "model.gguf", "--manifest", "manifest")["manifest"] == {"checked": 42, "failures": []}


@pytest.mark.parametrize("kind", ["sha1", "sha256"])
def test_sha(kind):
    random = np.random.default_rng(0)
    data = {f"t{size}": random.bytes(2 * size) for size in (1, 28, 32, 5_000_001, 3)}
    model = File({}, {name: Tensor((len(part) // 2,), part, container.F16) for name, part in data.items()})
    assert report("inspect", model.write(), f"--{kind}", "-t", 3)[kind] == {
        "model": hashlib.new(kind, b"".join(data.values())).hexdigest(),
        "tensors": {name: hashlib.new(kind, part).hexdigest() for name, part in data.items()},
    }


def test_a_manifest_names_what_changed():
    model = container.llama()
    Path("manifest").write_text(run("inspect", model.write("a:b.gguf"), "--hash", "--sha256").stdout)
    assert "all 12 hashes match" in run("inspect", model.write(), "--manifest", "manifest").stdout
    model.tensors["output_norm.weight"] = model.tensors.pop("blk.0.ffn_norm.weight")
    failures = report("inspect", model.write(), "--manifest", "manifest", status=1)["manifest"]["failures"]
    assert [(failure.get("tensor"), failure["problem"]) for failure in failures] == [
        ("output_norm.weight", "differs"),
        ("blk.0.ffn_norm.weight", "missing"),
        (None, "differs"),
    ]
    for text, cause in {"": "holds no hash", "0" * 64 + "  model.gguf": "sha256sum -c"}.items():
        Path("manifest").write_text(text)
        assert cause in refusal("inspect", "model.gguf", "--manifest", "manifest")


SAVED_AS = {
    "trailing spaces": lambda text: text.replace("\n", " \t \n"),
    "trimmed": lambda text: text.replace(" \n", "\n"),
    "windows": lambda text: "\ufeff" + text.replace("\n", " \r\n").replace("  model", "  C:\\new\\model"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n  ").rstrip(),
    "upper case": lambda text: "".join(line[:26].upper() + line[26:] for line in text.splitlines(True)),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_manifest_as_people_save_it(way):
    model = container.llama()
    model.tensors |= {name: Tensor((1,), bytes(4)) for name in ("two\nlines\x1b", "space ", "a:b")}
    text = run("inspect", model.write(), "--hash").stdout + run("inspect", File().write("other.gguf"), "--hash").stdout
    Path("manifest").write_bytes(SAVED_AS[way](text).encode())
    assert "all 15 hashes match" in run("inspect", "model.gguf", "--manifest", "manifest").stdout
    model.tensors["two\nlines\x1b"] = Tensor((1,), b"four")
    failures = report("inspect", model.write(), "--manifest", "manifest", status=1)["manifest"]["failures"]
    assert [failure.get("tensor") for failure in failures] == ["two\nlines\x1b", None]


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


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_manifest_may_have_any_line_ends(newline):
    Path("manifest").write_text(run("inspect", container.llama().write(), "--hash").stdout, newline=newline)
    assert "all 12 hashes match" in run("inspect", "model.gguf", "--manifest", "manifest").stdout

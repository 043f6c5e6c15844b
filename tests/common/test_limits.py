"""Just past each limit in docs/limits.md comes a refusal that names it, within 256 MiB of memory."""

import os
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import container, tiny, torch_file
from support.programs import has_sanitizers, refusal, run

MIB = 1 << 20
STRING, ARRAY = container.KINDS.index("str"), container.KINDS.index("array")


def capped(*arguments):
    cap = None if has_sanitizers() else lambda: resource.setrlimit(resource.RLIMIT_AS, (256 * MIB, 256 * MIB))
    return refusal(*arguments, "-t", 1, preexec_fn=cap)


def sparse(path, size, *pieces):
    """Zeros, but for pieces of bytes. A number among them is the length of a gap."""
    with open(path, "wb") as file:
        for piece in pieces:
            file.seek(piece, os.SEEK_CUR) if isinstance(piece, int) else file.write(piece)
        file.truncate(size)
    return path


def start(tensors=0, keys=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def key(name, kind):
    return struct.pack("<Q1sI", 1, name, kind)


def items(kind, count):
    return struct.pack("<IQ", kind, count)


def empty_strings(name, count):
    return key(name, ARRAY) + items(STRING, count), 8 * count


GGUF_HEADERS = {
    "limit is 65536": [start(keys=(1 << 16) + 1)],
    "limit is 1048576": [start(tensors=(1 << 20) + 1)],
    "limit is 8388608": [start(keys=1), key(b"a", ARRAY), items(0, (1 << 23) + 1)],
    "limit is 1023": [start(tensors=1), struct.pack("<Q", 1024)],
    "more than 8 deep": [start(keys=1), key(b"a", ARRAY), items(ARRAY, 1) * 8],
    "5 dimensions": [start(tensors=1), key(b"a", 5)],
    "bytes of text, which would pass the limit of 256 MiB": [
        start(keys=1),
        key(b"a", STRING),
        struct.pack("<Q", 1 << 28),
    ],
    # Each list is within the limits, and the first two alone would fill the memory.
    "array items, which would pass the limit of 256 MiB": [
        start(keys=4),
        *(piece for name in (b"a", b"b", b"c", b"d") for piece in empty_strings(name, 1 << 23)),
    ],
}


@pytest.mark.parametrize("cause", GGUF_HEADERS)
def test_gguf(cause):
    assert cause in capped("inspect", sparse("model.gguf", 512 * MIB, *GGUF_HEADERS[cause]))


def test_a_header_that_is_large_but_within_the_limits():
    model = container.llama()
    model.keys |= {"long": ("str", "a" * 40 * MIB), "nested": ("array", [("str", ["a"]), ("u16", [1, 2])])}
    model.keys |= {"last": ("u32", 7)}
    assert run("inspect", model.write(), "--get", "last").stdout == "7\n"


@pytest.fixture
def folder():
    return tiny.llama(**tiny.SMALL, num_hidden_layers=1).save()


def refused(folder):
    return capped("convert", folder, "-o", "out.gguf")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer.model", "vocab.txt"])
def test_the_size_of_a_checkpoints_files(folder, name):
    if name in ("tokenizer.model", "vocab.txt"):
        (folder / "tokenizer.json").unlink()
    sparse(folder / name, 256 * MIB + 1, b"{")
    assert f"{name}: it is larger than the 256 MiB" in refused(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("cause", ["500 levels", "4194304 values"])
def test_json(folder, name, cause):
    text = b'{"a":' + (b"[" * 500 + b"]" * 500 if "levels" in cause else b"[" + b"0," * (1 << 22) + b"0]") + b"}"
    (folder / name).write_bytes(struct.pack("<Q", len(text)) * name.endswith("safetensors") + text)
    assert f"{name}: its JSON passes the limit of {cause}" in refused(folder)


def test_the_header_of_a_safetensors_file(folder):
    sparse(folder / "model.safetensors", 200 * MIB, struct.pack("<Q", 100_000_001), b'{"')
    assert "passes the format's limit of 100 MB" in refused(folder)


def as_torch(folder):
    (folder / "model.safetensors").unlink()
    return folder / "pytorch_model.bin"


@pytest.mark.parametrize(
    "cause, instruction, count",
    [("32 MiB", b"N", 32 * MIB), ("128 MiB of memory", b"N", 3_000_000), ("4194304 values", b"(", 5_000_000)],
)
def test_pickles(folder, cause, instruction, count):
    torch_file.write(as_torch(folder), {}, {"data.pkl": instruction * count + b"."}, zipfile.ZIP_DEFLATED)
    assert f"its pickle passes the limit of {cause}" in refused(folder)


def test_the_name_of_a_pytorch_tensor(folder):
    torch_file.save({"a" * 1024: np.zeros(1, np.float32)}, as_torch(folder))
    assert "limit of 1023 bytes" in refused(folder)


def test_the_directory_of_a_zip_archive(folder):
    end = struct.pack("<4s8xIIH", b"PK\5\6", 64 * MIB + 1, 0, 0)
    sparse(as_torch(folder), 65 * MIB + 4 + len(end), b"PK\3\4", 65 * MIB, end)
    assert "limit of 64 MiB" in refused(folder)


def test_a_text(folder):
    text = sparse("text.txt", 1024 * MIB + 1)
    assert "larger than the 1024 MiB" in capped("run", folder, "-f", text)
    assert "larger than the 1024 MiB" in capped("perplexity", folder, "-f", text)
    assert "binary" in capped("perplexity", folder, "-f", text, "--chunks", 1)


def test_a_template_that_hoards_memory(folder):
    hoard = "{% for i in range(99) %}{% set a = 'a' * 9000000 %}{% endfor %}"
    Path("template.jinja").write_text(hoard)
    error = capped("run", folder, "--chat", "-p", "a", "--chat-template-file", "template.jinja")
    assert "limit of 128 MiB of memory" in error

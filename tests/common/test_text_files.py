"""The encoding of a text file is the one named, else its mark's, else UTF-8. Nothing is guessed or repaired."""

import codecs
from pathlib import Path

import pytest

from kept.write import MODEL, READING, TEXT
from support.container import File
from support.programs import refusal, run, success

RUSSIAN = "Съешь ещё этих мягких булок,\r\nда выпей же чаю. " * 2000


def decoded(content, *options):
    Path("text").write_bytes(content)
    run("convert", MODEL, "-o", "model.gguf", *options)
    run("edit", "model.gguf", "--set-file", "general.description=text", *options)
    return File.read("model.gguf").keys["general.description"][1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_mark_names_the_encoding(encoding):
    text = "😀a" * 9000 + RUSSIAN
    assert decoded(f"\ufeff{text}".encode(encoding)) == text


@pytest.mark.parametrize(
    ("name", "text"),
    [("windows-1251", RUSSIAN), ("UTF-16LE", RUSSIAN), ("shift_jis", "a東京" * 9000), ("cp1258", "ca")],
    ids=lambda value: value[:12],
)
def test_an_encoding_that_is_named(name, text):
    """It does not apply to the checkpoint's own files. iconv holds the last letter of cp1258 back."""
    assert decoded(text.encode(name), "--encoding", name) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_text_with_a_mark_scores_as_the_plain_one(encoding):
    """A mark that stayed would shift every chunk."""
    Path("text").write_bytes(f"\ufeff{TEXT.read_text('utf-8')}".encode(encoding))
    marked, plain = (success("perplexity", MODEL, "-f", path, *READING[2:], "--json").stdout for path in ("text", TEXT))
    assert '"perplexity"' in plain and marked == plain


def test_the_mark_of_a_named_encoding_is_dropped():
    assert decoded(codecs.BOM_UTF8 + "é".encode(), "--encoding", "utf-8") == "é"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a " + RUSSIAN.encode("cp1251"), "UTF-8 at byte offset 2;"),
        (b"a" * 70_000 + b"\xf0\x9f\x98", "UTF-8 at byte offset 70000;"),
        (b"abc\xed\xa0\x80", "UTF-8 at byte offset 3;"),
        (b"abcd\xf4\x90\x80\x80", "UTF-8 at byte offset 4;"),
        (b"\xff\xfea\x00\x00\xd8b\x00", "UTF-16LE at byte offset 4;"),
        (b"\xfe\xff\x00a\x00", "UTF-16BE at byte offset 4;"),
        (RUSSIAN.encode("utf-16-le"), "UTF-16 without a byte order mark"),
        ("é is no UTF-8 at all".encode("utf-16-le"), "UTF-16 without a byte order mark"),
    ],
    ids=range(8),
)
def test_bytes_that_do_not_decode_are_refused(content, cause):
    Path("text").write_bytes(content)
    for program in ("perplexity", "run"):
        error = refusal(program, MODEL, "-f", "text")
        assert "text: " in error and cause in error and "--encoding" in error


def test_an_encoding_that_the_system_lacks():
    Path("text").write_text("a")
    assert "iconv -l" in refusal("run", MODEL, "-f", "text", "--encoding", "klingon")

"""Files as people save them and paths as they name them give the clean result, or a message with the cause."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from kept.write import MODEL, READING, TEXT
from support.container import File
from support.programs import refusal, report, run

SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf16le": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf16be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
CARD = "---\nlicense: mit\ntags:\n- café\n- 東京\nlanguage: [fr, ja]\n---\n# Modèle\n"


def checkpoint(name="model"):
    """With every optional file."""
    folder = shutil.copytree(MODEL, Path(name))
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "eos_token_id": [2, 0]}')
    (folder / "special_tokens_map.json").write_text('{"pad_token": "<|endoftext|>"}')
    (folder / "chat_template.jinja").write_text("{% for m in messages %}\n« {{ m.content }} »\n{% endfor %}")
    (folder / "README.md").write_text(CARD)
    content = (folder / "model.safetensors").rename(folder / "part.safetensors").read_bytes()
    names = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).keys() - {"__metadata__"}
    index = {"weight_map": dict.fromkeys(names, "part.safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_text_file_of_a_checkpoint(form):
    folder = checkpoint()
    run("convert", folder, "-o", "clean.gguf")
    for path in (path for path in folder.iterdir() if path.suffix != ".safetensors"):
        text = path.read_text()
        if path.suffix == ".json":
            text = json.dumps(json.loads(text), indent="\t", ensure_ascii=False)
        path.write_bytes(SAVED_AS[form](text))
    run("convert", folder, "-o", "saved.gguf")
    assert File.read("saved.gguf") == File.read("clean.gguf")
    assert File.read("saved.gguf").keys["general.tags"][1] == ["café", "東京"]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_plan_and_a_value_from_a_file(form):
    Path("plan.txt").write_bytes(SAVED_AS[form]("attn_q=q8_0\n\nffn_up=Q5_1 \n"))
    planned = report("quantize", MODEL, "out.gguf", "Q4_0", "--tensor-type-file", "plan.txt")["tensors"]
    types = {tensor["name"]: tensor["type"] for tensor in planned}
    assert (types["blk.0.attn_q.weight"], types["blk.2.ffn_up.weight"]) == ("Q8_0", "Q5_1")
    Path("value.txt").write_bytes(SAVED_AS[form]("Modèle"))
    run("edit", "out.gguf", "--set-file", "general.description=value.txt")
    assert File.read("out.gguf").keys["general.description"] == ("str", "Modèle")


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_tokenizer_that_was_saved_in_a_code_page_is_named(name):
    path = checkpoint() / name
    content = json.loads(path.read_text()) | {"chat_template": "« é »"}
    path.write_bytes(json.dumps(content, ensure_ascii=False).encode("cp1252", "replace"))
    assert f"{name}: invalid UTF-8" in refusal("convert", "model", "-o", "out.gguf", "--encoding", "cp1252")


@pytest.mark.parametrize(
    ("written", "cause"),
    [('"rms_norm_eps": 0,00001', "line 3"), ('"rms_norm_eps": "0,00001"', '"0,00001"'), ("“a”: 1", "line 3")],
)
def test_a_config_typed_in_another_locale(written, cause):
    path = checkpoint() / "config.json"
    path.write_text(f"{path.read_text()[:-1]},\n\n{written}}}")
    error = refusal("convert", "model", "-o", "out.gguf")
    assert "config.json" in error and cause in error


@pytest.mark.parametrize("option", [["--bpw", "4,5"], ["--size", "1,5G"], ["Q4_0", "--max-kld", "0,1"]])
def test_a_decimal_comma_is_not_read_as_the_end_of_a_number(option):
    assert f'"{option[-1]}"' in refusal("quantize", MODEL, "out.gguf", *option)


def zipped(data):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("wiki.test.raw", data)
    return content.getvalue()


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (zipped, "zip archive"),
        (lambda data: gzip.compress(gzip.compress(data)), "gzip"),
        (lzma.compress, "xz"),
        (bz2.compress, "bzip2"),
        (lambda data: b"PAR1\x15\x04" + gzip.compress(data), "Parquet"),
        (lambda data: b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n" + data, "PDF"),
        (lambda data: data.decode().encode("utf-16-le"), "UTF-16"),
    ],
)
def test_a_text_that_is_still_packed(pack, cause):
    """Calibrating on its bytes would succeed, and give a worse model."""
    Path("text").write_bytes(pack(TEXT.read_bytes()))
    for job in (["imatrix", "-o", "out"], ["perplexity"], ["quantize", "out", "Q4_0"]):
        assert cause in refusal(job[0], MODEL, *job[1:], "-f", "text", "-c", 16)


def test_a_text_may_start_like_a_packed_file():
    Path("text").write_bytes(b"PAR1 is a receptor, caf\xe9. " + TEXT.read_bytes())
    assert "offset 23" in refusal("perplexity", MODEL, "-f", "text")


@pytest.mark.parametrize("content", ["", "\n", "\ufeff", "word"])
def test_a_text_with_next_to_nothing(content):
    Path("text").write_text(content)
    for job in (["imatrix", "-o", "out"], ["perplexity"], ["quantize", "out", "Q4_0"]):
        assert "text" in refusal(job[0], MODEL, *job[1:], "-f", "text", "-c", 16)


def test_a_text_from_a_pipe():
    piped = report("perplexity", MODEL, *READING[2:], "-f", "/dev/stdin", input=TEXT.read_text())
    assert piped["perplexity"] == report("perplexity", MODEL, *READING)["perplexity"]


ODD_NAMES = ["a b", "%s%n", "[x]*?", "line\nbreak", 'it\'s "so"', "a=b:c", "模型", os.fsdecode(b"caf\xe9"), "n" * 200]


@pytest.mark.parametrize("name", ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_odd_paths(name):
    """The names reach keys, which other readers take as UTF-8, and the JSON."""
    folder, text = checkpoint(name), shutil.copy(TEXT, f"{name}.txt")
    locale = {"LC_ALL": "de_DE.ISO-8859-1", "LANG": "tr_TR.UTF-8"}
    report("imatrix", folder, *READING[2:], "-f", text, "-o", f"{name}.imatrix", env=locale)
    job = ["IQ4_NL", "--imatrix", f"{name}.imatrix"]
    report("quantize", f"{folder}/.", f"{name}.gguf", *job, "--split-max-size", "32K", env=locale)
    report("edit", f"{name}-00001-of-00003.gguf", "--merge", "-o", f"{name}.gguf", env=locale)
    run("quantize", MODEL, "plain.gguf", *job)
    assert File.read(f"{name}.gguf").tensors == File.read("plain.gguf").tensors
    assert File.read(f"{name}.imatrix").keys["imatrix.datasets"][1][0].endswith(".txt")
    run("inspect", f"{name}.gguf", "--check")

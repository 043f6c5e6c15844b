"""gguf-imatrix against llama-imatrix, its two formats, merging, and the built-in texts."""

import struct
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from support import tiny
from support.container import File
from support.models import bytes_of, converted, keys_of, quantized, values_of, write_imatrix
from support.programs import ROOT, llama, refusal, report, run, success

CALIBRATION = ROOT / "imatrix/texts/calibration.txt"
CHUNKS = ["-f", tiny.TEXT, "-c", 64, "--chunks", 4]


def collected(*arguments, name="ours.gguf"):
    run("imatrix", *arguments, "-o", name)
    return name


def by_llama(model, *options, name="theirs.gguf"):
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-t", 1, "-b", 64]
    llama("imatrix", "-m", model, *CHUNKS, *exact, "--no-ppl", "-o", name, *options)
    return name


def read_dat(path):
    """The calls and values of each entry, and the chunk count."""
    entries = {}
    with open(path, "rb") as file:

        def count():
            return struct.unpack("<i", file.read(4))[0]

        for _ in range(count()):
            name = file.read(count()).decode()
            entries[name] = count(), np.frombuffer(file.read(4 * count()), "<f4")
        return entries, count()


def assert_same_statistics(found, expected, tolerance):
    found, expected = values_of(found), values_of(expected)
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=tolerance, err_msg=name, strict=True)


@pytest.fixture
def model():
    return converted(tiny.llama(**tiny.SMALL))


@pytest.mark.real
@pytest.mark.parametrize(
    ("checkpoint", "keys", "options"),
    [
        (tiny.llama, [], []),
        (tiny.llama, ["--set", "tokenizer.ggml.add_bos_token=bool:true"], ["--process-output", "--chunk", 2]),
        (tiny.gpt2, [], ["--process-output"]),
    ],
    ids=["llama", "bos and head", "gpt2"],
)
def test_values_are_those_of_llama_imatrix(checkpoint, keys, options):
    model = converted(checkpoint(), *keys)
    ours, theirs = collected(model, *CHUNKS, *options), by_llama(model, *options)
    assert_same_statistics(ours, theirs, 2e-3 if checkpoint is tiny.gpt2 else 1e-4)  # llama.cpp's GELU is F16.
    assert keys_of(ours) == keys_of(theirs) | {"imatrix.datasets": [tiny.TEXT.name]}


@pytest.mark.real
def test_each_side_reads_both_formats_of_the_other(model):
    """Sums over 256 tokens become means without rounding, so the same statistics must give the same blocks."""
    theirs, their_dat = by_llama(model), by_llama(model, "--output-format", "dat", name="theirs.dat")
    ours = collected("--in-file", their_dat, "-c", 64)
    our_dat = collected("--in-file", theirs, "--output-format", "dat", name="ours.dat")
    assert_same_statistics(ours, theirs, 0)
    assert Path(our_dat).read_bytes() == Path(their_dat).read_bytes()

    def by_llama_quantize(*options):
        llama("quantize", *options, model, "out.gguf", "Q4_0", 1)
        return bytes_of("out.gguf")

    for quantize in (by_llama_quantize, lambda *options: bytes_of(quantized(model, "Q4_0", *options))):
        first, *others = (quantize("--imatrix", path) for path in (theirs, their_dat, ours, our_dat))
        assert all(other == first for other in others) and first != quantize()


def test_the_first_layer_against_numpy():
    checkpoint = tiny.llama(**tiny.SMALL)
    values = values_of(collected(checkpoint.save(), *CHUNKS))
    rows = checkpoint.tensors["model.embed_tokens.weight"][checkpoint.encode(tiny.TEXT.read_text("utf-8"))[:256]]
    rows *= checkpoint.tensors["model.layers.0.input_layernorm.weight"] / np.sqrt((rows**2).mean(1) + 1e-5)[:, None]
    assert len(values) == 2 * 2 * 7
    for part in "qkv":
        np.testing.assert_allclose(values[f"blk.0.attn_{part}.weight.in_sum2"], (rows**2).sum(0), rtol=1e-5)
        assert values[f"blk.0.attn_{part}.weight.counts"].tolist() == [256]


def test_the_old_format_holds_means_times_chunks(model):
    result = report("imatrix", model, *CHUNKS, "--output-format", "dat")
    assert result == {"output": "imatrix.dat", "entries": 14, "chunks": 4, "chunk_size": 64}
    sums, (entries, chunks) = values_of(collected(model, *CHUNKS)), read_dat("imatrix.dat")
    assert (len(entries), chunks) == (14, 4)
    for name, (calls, values) in entries.items():
        assert calls == 4
        np.testing.assert_allclose(values, sums[f"{name}.in_sum2"] / 256 * 4, rtol=1e-6)


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_parts_add_up_to_the_whole(model, form):
    whole, rest = collected(model, *CHUNKS, name="whole"), [model, *CHUNKS, "--chunk", 1, "--chunks", 3]
    first, second = collected(model, *CHUNKS, "--chunks", 1), collected(*rest, "--output-format", form, name="second")
    merged = collected("--in-file", first, "--in-file", second, name="merged")
    for path in (merged, collected(*rest, "--in-file", first, name="continued")):
        assert_same_statistics(path, whole, 1e-6)
        assert keys_of(path) == keys_of(whole) | {"imatrix.datasets": [tiny.TEXT.name] * 2}


def test_the_order_of_merging_does_not_weigh_the_old_format_differently(model):
    new, old = collected(model, *CHUNKS), collected(model, *CHUNKS, "--chunk", 4, "--output-format", "dat", name="old")
    one = collected("--in-file", new, "--in-file", old, name="one")
    assert_same_statistics(collected("--in-file", old, "--in-file", new, name="other"), one, 1e-6)
    assert keys_of("other")["imatrix.chunk_size"] == 64


def test_experts_are_merged_apart():
    means = np.arange(1, 25, dtype=np.float32).reshape(3, 8)
    path = write_imatrix({"blk.0.ffn_up_exps.weight": means})
    sums, counts = values_of(collected("--in-file", path, "--in-file", path)).values()
    assert sums.tolist() == (2048 * means).tolist() and counts.tolist() == [[2048]] * 3


def test_the_same_bytes_from_any_threads_and_from_the_folder(model):
    line = [*CHUNKS, "--chunks", 19, "--process-output"]
    files = [collected(m, *line, "-t", t, name=f"{t}") for m, t in ((model, 1), (model, 7), ("model", 2))]
    assert len({Path(file).read_bytes() for file in files}) == 1


def test_the_default_output(model):
    assert report("imatrix", model, "--chunks", 1)["output"] == "imatrix.gguf"


def test_the_built_in_texts_share_no_passage():
    def phrases(path):
        words = path.read_text("utf-8").split()
        return {tuple(words[i : i + 10]) for i in range(len(words) - 9)}

    for name in ("calibration.txt", "passages.txt", "chats.jsonl"):
        assert phrases(CALIBRATION.with_name(name)) & phrases(tiny.TEXT) == set()


@pytest.mark.parametrize("path", [CALIBRATION, tiny.TEXT], ids=["calibration", "verification"])
def test_the_built_in_texts_start_with_many_scripts(path):
    start = path.read_bytes()[:6000].decode(errors="ignore")
    scripts = {unicodedata.name(letter).split()[0] for letter in start if letter.isalpha()}
    assert scripts >= {"LATIN", "CJK", "HIRAGANA", "HANGUL", "CYRILLIC", "ARABIC", "DEVANAGARI"}


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_cut_files_are_refused(model, form):
    content = Path(collected(model, *CHUNKS, "--output-format", form)).read_bytes()
    for size in (0, 3, 10, 40, 200, len(content) // 2, len(content) - 33):
        Path("cut").write_bytes(content[:size])
        assert "error: cut: " in refusal("imatrix", "--in-file", "cut")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no model given"),
        (["--in-file", "narrow", "-f", tiny.TEXT], "no model given"),
        (["model", "--output-format", "csv"], "gguf|dat"),
        (["model", *CHUNKS, "--chunk", 1000], "at least 64064"),
        (["model", "-o", "narrow"], "--force"),
        (["model", *CHUNKS, "--in-file", "narrow"], "merge only statistics of one model"),
        (["--in-file", "narrow", "-o", "narrow", "--force"], "same file as an input"),
        (["--in-file", "model.gguf"], "not an imatrix"),
        (["--in-file", tiny.TEXT], "an imatrix"),
        (["--in-file", "negative"], "a negative value"),
        (["--in-file", "infinite"], "NaN or infinity"),
    ],
)
def test_refusals(model, arguments, cause):
    for name, value in (("narrow", 1), ("negative", -1), ("infinite", np.inf)):
        write_imatrix({"blk.0.attn_q.weight": np.full(32, value)}, name)
    assert cause in refusal("imatrix", *arguments)


def test_experts_merge_across_the_two_formats():
    means = np.arange(1, 129, dtype=np.float32).reshape(4, 32)
    write_imatrix({"blk.0.ffn_up_exps.weight": means}, "new.gguf")
    run("imatrix", "--in-file", "new.gguf", "-o", "old.dat", "--output-format", "dat")
    run("imatrix", "--in-file", "old.dat", "--in-file", "new.gguf", "-o", "both.gguf")
    merged = values_of("both.gguf")
    assert np.array_equal(merged["blk.0.ffn_up_exps.weight.in_sum2"], means * 2048)
    assert merged["blk.0.ffn_up_exps.weight.counts"].ravel().tolist() == [2048] * 4


def test_a_text_shorter_than_one_chunk_is_refused_with_both_counts(model):
    text = "a quiet river.\na stone bridge."
    Path("text.txt").write_text(text)
    error = refusal("imatrix", model, "-f", "text.txt", "-c", 64, "-o", "out.gguf")
    assert f"has {len(tiny.llama().encode(text))} tokens, and at least 64 are needed" in error


def test_chat_markers_in_the_text_get_a_note(model):
    """Whether they are parsed changes the statistics."""
    Path("text.txt").write_text("<|im_start|>user\na quiet river.<|im_end|>\n" * 20)
    notes = success("imatrix", model, "-f", "text.txt", *CHUNKS[2:], "-o", "out.gguf", writes="out.gguf").stderr
    assert "special tokens such as <|im_start|>" in notes and "--parse-special" in notes
    assert "blk.1.ffn_down.weight.in_sum2" in File.read_strictly("out.gguf").tensors

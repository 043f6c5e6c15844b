"""An adapter's change must outlast the rounding of the merged weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import stored, tiny
from support.adapters import PREFIX, Adapter
from support.models import bytes_of, keys_of, quantized, types_of, values_of
from support.programs import refusal, report, run

LORA = ["--lora", "adapter"]
STRONG, WEAK, FAINT = 6, 0.8, 0.01  # Values of lora_alpha.


def prepare(alpha, targets="_proj$"):
    """Saves a BF16 model, its conversion, an adapter, and the exact merge in F32 as exact.gguf."""
    narrow = stored.in_bf16(tiny.llama(**tiny.SMALL))
    base = replace(narrow, tensors={name: stored.floats(values) for name, values in narrow.tensors.items()})
    adapter = Adapter(base, targets, lora_alpha=alpha)
    run("convert", stored.save(narrow), "-o", "model.gguf")
    run("convert", "model", "--lora", adapter.save(), "--outtype", "f32", "-o", "exact.gguf")
    return adapter


def change_in(model, base="model.gguf"):
    after, before = values_of(model), values_of(base)
    return np.concatenate([(np.float64(after[name]) - before[name]).ravel() for name in before])


@pytest.mark.parametrize(("alpha", "wanted"), [(STRONG, "BF16"), (WEAK, "F16"), (FAINT, "F32")])
def test_the_default_type_is_the_first_that_holds_the_change(alpha, wanted):
    prepare(alpha)
    run("convert", "model", *LORA, "--as-adapter", "-o", "adapter.gguf")
    exact = change_in("exact.gguf")
    for source, adapter in [("model", "adapter"), ("model.gguf", "adapter"), ("model.gguf", "adapter.gguf")]:
        run("convert", source, "--lora", adapter, "-o", "out.gguf", "--force")
        assert np.linalg.norm(change_in("out.gguf") - exact) < 0.03 * np.linalg.norm(exact)
        types = types_of("out.gguf")
        assert (types["blk.1.ffn_up.weight"], types["token_embd.weight"]) == (wanted, "BF16")


def test_the_label_is_that_of_the_written_types():
    prepare(STRONG, "_proj$|embed|head")
    for source in ["model", "model.gguf"]:
        assert report("convert", source, *LORA, "--force")["output"] == "model-adapter-BF16.gguf"
    assert report("convert", quantized("model.gguf", "Q4_0"), *LORA)["type"] == "F16"


def test_a_faint_change_is_found_in_rows_that_a_sample_misses():
    adapter = prepare(STRONG)
    adapter.config["trainable_token_indices"] = [77]
    row = adapter.merged.tensors["model.embed_tokens.weight"][77:78] * np.float32(1 + 1e-4)
    adapter.tensors[f"{PREFIX}model.embed_tokens.token_adapter.trainable_tokens_delta"] = row
    run("convert", "model", "--lora", adapter.save("tokens"), "-o", "out.gguf")
    np.testing.assert_array_equal(values_of("out.gguf")["token_embd.weight"][77:78], row)


@pytest.mark.parametrize("options", [["-o", "out.gguf"], ["--to-hf", "-o", "out"]])
def test_a_named_type_that_undoes_the_change_is_refused(options):
    prepare(FAINT)
    line = ["model", *LORA, "--outtype", "bf16", *options]
    message = refusal("convert", *line)
    assert "BF16 rounds about" in message and "--allow-inexact" in message
    assert "of the adapter's change away" in run("convert", *line, "--allow-inexact").stderr


def test_quantizing_refuses_a_type_that_undoes_the_change():
    prepare(FAINT)
    assert "BF16 rounds about" in refusal("quantize", "model", *LORA, "out.gguf", "BF16")
    blocks = quantized("model.gguf", "Q4_0", name="q4.gguf")
    assert "before quantization" in refusal("quantize", blocks, *LORA, "out.gguf", "Q4_0", "--allow-requantize")
    assert np.array_equal(change_in(quantized("model", "COPY", *LORA)), change_in("exact.gguf"))


def test_the_share_that_is_undone_is_measured():
    prepare(FAINT)
    done = run("convert", "model", *LORA, "--outtype", "bf16", "--allow-inexact", "-o", "out.gguf")
    exact = change_in("exact.gguf")
    said = float(done.stderr.split("about ")[1].split("%")[0])
    assert said == pytest.approx(100 - 100 * (change_in("out.gguf") @ exact) / (exact @ exact), abs=4)


def test_blocks_undo_a_change_only_if_the_base_has_them_already():
    prepare(FAINT * 4)
    run("convert", "model", *LORA, "--outtype", "q8_0", "-o", "fresh.gguf")
    run("convert", "model", "--outtype", "q8_0", "-o", "q8.gguf")
    exact = change_in("exact.gguf")
    assert change_in("fresh.gguf", "q8.gguf") @ exact == pytest.approx(exact @ exact, rel=0.1)
    assert "before quantization" in refusal("convert", "q8.gguf", *LORA, "--outtype", "q8_0")


def test_every_program_sees_the_exact_merge():
    prepare(FAINT)
    text = ["-f", tiny.TEXT, "-c", 32, "--chunks", 1]
    run("convert", "model", *LORA, "-o", "wide.gguf")
    assert np.array_equal(change_in("wide.gguf"), change_in("exact.gguf"))
    results = []
    for i, source in enumerate([["wide.gguf"], ["model", *LORA], ["model.gguf", *LORA]]):
        planned = report("quantize", *source, f"{i}.gguf", "Q8_0", "--dry-run")["bytes"]
        run("quantize", *source, f"{i}.gguf", "Q8_0")
        assert planned == Path(f"{i}.gguf").stat().st_size
        run("imatrix", *source, *text, "-o", f"{i}.imatrix")
        run("run", *source, "--tokens", "5,6,7", "-n", 0, "--logits", f"{i}.logits")
        score = report("perplexity", *source, *text)["perplexity"]
        results.append([bytes_of(f"{i}.gguf"), bytes_of(f"{i}.imatrix"), Path(f"{i}.logits").read_bytes(), score])
    assert results[0] == results[1] == results[2]


def test_a_mix_has_the_types_that_it_has_without_the_adapter():
    prepare(FAINT)
    plain, merged = quantized("model", "Q4_K_M", name="a.gguf"), quantized("model", "Q4_K_M", *LORA, name="b.gguf")
    assert types_of(merged) == types_of(plain) and keys_of(merged) == keys_of(plain)


def test_an_exported_folder_is_loaded_in_a_type_that_holds_the_change():
    adapter = prepare(FAINT)
    run("convert", "model", *LORA, "--to-hf", "--like", "model", "-o", "out")
    assert json.loads(Path("out/config.json").read_text())["dtype"] == "float32"
    for name, values in stored.load("out").items():
        np.testing.assert_allclose(stored.floats(values), adapter.merged.tensors[name], rtol=0, atol=1e-7)


def test_a_base_that_has_no_tokenizer_of_its_own_is_merged_in_f32():
    prepare(FAINT)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        Path("model", name).rename(f"adapter/{name}")
    run("convert", "model", *LORA, "-o", "out.gguf")
    assert np.array_equal(change_in("out.gguf"), change_in("exact.gguf"))

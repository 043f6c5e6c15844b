"""gguf-diff, judged by NumPy and by files that were damaged in known ways."""

import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGUFReader

from support import container, tiny
from support.container import File, Tensor
from support.models import converted, quantized, values_of, write_sparse
from support.programs import peak_memory, refusal, report, run

TEXT = ["-f", tiny.TEXT, "-c", 32, "--chunks", 2]
QUERY, UP, NORM = "blk.1.attn_q.weight", "blk.1.ffn_up.weight", "blk.1.ffn_norm.weight"


def small(**settings):
    return tiny.llama(**tiny.SMALL, num_hidden_layers=3, **settings)


def damaged(model, name, change):
    """A copy in which `change` has been applied to the stored values of one tensor."""
    shutil.copy(model, "damaged.gguf")
    data = next(tensor.data for tensor in GGUFReader("damaged.gguf", "r+").tensors if tensor.name == name)
    data[...] = change(np.array(data))
    return "damaged.gguf"


def differences(*arguments, **options):
    return report("diff", *arguments, status=1, **options)


def faults(found):
    return {tensor["name"]: tensor["explanation"] for tensor in found["tensors"] if "fault" in tensor}


@pytest.mark.parametrize("family", [small, tiny.gpt2])
def test_a_folder_and_its_conversion_are_identical(family):
    found = report("diff", "model", converted(family()), *TEXT)
    assert found["identical"] and found["keys"] == found["only_in_a"] == found["only_in_b"] == []
    assert {tensor["relative_rmse"] for tensor in found["tensors"]} == {0}
    assert (found["first_divergent_layer"], found["kld_mean"], found["top1_agreement"]) == (None, 0, 1)


def test_order_and_splitting_do_not_count():
    model = container.llama()
    backwards = File(*(dict(reversed(part.items())) for part in (model.keys, model.tensors)))
    run("edit", backwards.write("b.gguf"), "--split-max-size", "100K")
    assert run("diff", model.write(), "b-00001-of-00002.gguf").stdout.startswith("identical")


def test_keys_tokens_and_tensors_on_one_side():
    a, b = container.llama(), container.llama()
    tokens = b.keys["tokenizer.ggml.tokens"][1]
    tokens[5], a.keys["tokenizer.chat_template"] = "new", ("str", "x" * 100 + "user")
    b.keys |= {"llama.block_count": ("i32", 1), "tokenizer.chat_template": ("str", "x" * 100 + "human")}
    del b.keys["general.name"]
    b.tensors["output.weight"] = b.tensors.pop("token_embd.weight")
    found = differences(a.write("a.gguf"), b.write("b.gguf"))
    keys = {key["key"]: (key["a"], key["b"]) for key in found["keys"]}
    assert len(keys) == 4 and keys["general.name"] == ("Tiny", None) and keys["tokenizer.ggml.tokens"][1] == tokens
    assert (found["only_in_a"], found["only_in_b"]) == (["token_embd.weight"], ["output.weight"])
    printed = run("diff", "a.gguf", "b.gguf", status=1).stdout
    for line in ("block_count: u32 1 -> i32 1", "1 lost, 1 new", '[5] "&" -> "new"', "the same up to byte 100"):
        assert line in printed


@pytest.mark.parametrize("mix", ["BF16", "Q4_K_M", "Q2_K", "TQ2_0"])
def test_the_figures_are_those_of_numpy_and_rounding_is_no_fault(mix):
    model = converted(tiny.llama(num_hidden_layers=1))
    a, b = values_of(model), values_of(quantized(model, mix))
    found = differences(model, "out.gguf", "-t", 3)
    assert found == differences(model, "out.gguf", "-t", 1) and faults(found) == {}
    errors = [tensor["relative_rmse"] for tensor in found["tensors"]]
    assert errors == sorted(errors, reverse=True) and len(errors) == len(a)
    for tensor in found["tensors"]:
        x, y = (np.float64(side[tensor["name"]]).ravel() for side in (a, b))
        size = np.linalg.norm
        expected = [size(y - x) / size(x), x @ y / size(x) / size(y), np.abs(y - x).max()]
        assert [tensor[key] for key in ("relative_rmse", "cosine", "max_abs_diff")] == pytest.approx(expected, 1e-5)


def interleaved(rows):
    return rows.reshape(-1, 2, 8, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


MISTAKES = {
    "B interleaves the halves of each head of 16": (QUERY, interleaved),
    "its rows are permuted: row": (UP, np.random.default_rng(0).permutation),
    "B is A transposed": (QUERY, np.transpose),
    "a norm off by one: B is A - 1": (NORM, lambda values: values - 1),
    "a norm off by one: B is A [+] 1": (NORM, lambda values: values + 1),
    "its values are permuted": (NORM, np.flip),
    "B is A times (8|7.9)": (UP, lambda values: values * 8),
    "all zeros in B": (UP, np.zeros_like),
}


@pytest.mark.parametrize("mix", ["F32", "Q4_0"])
@pytest.mark.parametrize("explanation", MISTAKES)
def test_a_converters_mistake_is_named(explanation, mix):
    name, change = MISTAKES[explanation]
    model = converted(small())
    found = differences(model, quantized(damaged(model, name, change), mix))
    assert list(faults(found)) == [name] and re.search(explanation, faults(found)[name])


def test_mistakes_of_shape_and_place():
    a, b = container.llama(), container.llama()
    values = values_of(a.write("a.gguf"))
    key, value, up, down = (f"blk.0.{role}.weight" for role in ("attn_k", "attn_v", "ffn_up", "ffn_down"))
    b.tensors |= {key: a.tensors[value], value: a.tensors[key], up: Tensor.of(values[up].T)}
    b.tensors[down] = replace(a.tensors[down], shape=(64, 96))
    b.tensors["token_embd.weight"] = Tensor.of(values["token_embd.weight"][:98])
    assert faults(differences("a.gguf", b.write())) == {
        key: f"B holds the values of A's {value}",
        value: f"B holds the values of A's {key}",
        up: "B is A transposed",
        down: "its shape is transposed, but its values are in the same order",
        "token_embd.weight": "its shape is [64, 100] in A and [64, 98] in B; the common rows were compared",
    }


def noisy(values):
    return values + np.random.default_rng(0).normal(0, values.std() / 4, values.shape)


def test_the_stream_parts_at_the_damaged_layer():
    model = converted(small())
    found = differences(model, damaged(model, UP, noisy), *TEXT)
    assert (found["tensors"][0]["name"], faults(found), found["first_divergent_layer"]) == (UP, {}, 1)
    drifts = [layer["relative_rms"] for layer in found["layers"]]
    assert drifts[0] == 0 and min(drifts[1:]) > 0.01
    assert found["kld_mean"] == report("perplexity", "damaged.gguf", "--reference", model, *TEXT)["kld_mean"] > 0
    assert differences(model, "damaged.gguf", *TEXT, "--threshold", max(drifts) * 1.01)["first_divergent_layer"] is None
    assert "first divergent layer: 1 " in run("diff", model, "damaged.gguf", *TEXT, status=1).stdout


def test_each_token_counts_alike_in_the_drift():
    checkpoint, text = small(), "The quick brown fox"
    tokens, embedding = checkpoint.encode(text), checkpoint.tensors["model.embed_tokens.weight"]
    embedding[tokens[0]] *= 1000
    model = converted(checkpoint)
    embedding[tokens[1]] *= 1.5
    found = differences(model, checkpoint.save("other"), "-f", "/dev/stdin", input=text)
    assert found["tokens"] == len(set(tokens)) == len(tokens)
    assert found["embedding"]["relative_rms"] == pytest.approx(0.5 / len(tokens) ** 0.5, 1e-4)


def test_nan_and_overflow_are_findings():
    model = converted(small())
    found = differences(model, damaged(model, UP, lambda values: np.where(values > 0.4, np.nan, values)), *TEXT)
    assert (found["tensors"][0]["fault"], found["first_divergent_layer"]) == ("non_finite", 1)
    assert [(layer["non_finite_a"], layer["non_finite_b"]) for layer in found["layers"]] == [(0, 0), (0, 1)]
    found = differences(model, damaged(model, UP, lambda values: values * 1e6), *TEXT)
    assert [layer["overflows_f16"] for layer in found["layers"]] == [False, True, True]


def test_models_that_cannot_be_run_side_by_side_are_still_compared():
    model = converted(small())
    wider = converted(tiny.llama(**tiny.SMALL | {"hidden_size": 128}), name="wider")
    done = run("diff", model, wider, *TEXT, status=1)
    assert "another width" in done.stderr and "embedding_length: 64 -> 128" in done.stdout
    shallower = differences(model, converted(tiny.llama(**tiny.SMALL), name="shallower"), *TEXT)
    assert len(shallower["layers"]) == 2 and shallower["kld_mean"] > 0


def test_another_tokenizer_is_noticed():
    model = converted(small())
    run("edit", model, "-o", "b.gguf", "--set", "tokenizer.ggml.add_bos_token=true")
    found = differences(model, "b.gguf", *TEXT)
    assert (found["first_different_token"], found["first_divergent_layer"]) == (0, None)


def test_folded_scales_are_fitted_out_but_damage_is_not():
    model = converted(tiny.lifelike(small(attention_bias=True)))
    folded = quantized(model, "Q5_1", *TEXT, "--fold")
    a, b = values_of(model), values_of(folded)
    assert max(np.linalg.norm(a[name] - b[name]) / np.linalg.norm(a[name]) for name in a) > 0.2
    for found in (differences(model, folded), differences(folded, model)):
        assert found["tensors"][0]["relative_rmse"] < 0.1 and faults(found) == {}
    worst = differences(model, damaged(folded, NORM, np.flip))["tensors"][0]
    assert worst["name"] == NORM and worst["relative_rmse"] > 0.3


def test_weights_are_compared_in_flat_memory():
    a, b = (write_sparse({}, {"weight": (4096, 1 << 15)}, name) for name in ("a.gguf", "b.gguf"))
    output, peak = peak_memory("diff", a, b, "-t", 8)
    assert output.startswith("identical") and peak < os.path.getsize(a) / 8


def test_refusals():
    model = container.llama().write()
    assert "no second model" in refusal("diff", model)
    assert "absent.gguf" in refusal("diff", model, "absent.gguf")
    assert "add -f TEXT" in refusal("diff", model, model, "--chunks", 1)
    assert "same file as an input" in refusal("diff", model, model, "--html", model, "--force")


@pytest.mark.real
def test_one_damaged_tensor_of_smollm(smollm):
    name = "blk.17.attn_v.weight"
    run("convert", smollm, "-o", "model.gguf")
    assert report("diff", smollm, "model.gguf")["identical"]
    broken = damaged("model.gguf", name, lambda rows: np.concatenate([rows[:8] * 0, rows[8:]]))
    found = differences(smollm, broken, "--run", "-c", 64, "--chunks", 1)
    assert [tensor["name"] for tensor in found["tensors"] if not tensor["identical"]] == [name]
    assert (found["tensors"][0]["name"], found["first_divergent_layer"]) == (name, 17)


def test_integers_that_round_to_one_float_are_not_called_the_same():
    i32 = 26
    paths = [File({}, {"t": Tensor((1,), np.int32(2**24 + i).tobytes(), i32)}).write(f"{i}.gguf") for i in (0, 1)]
    assert run("diff", *paths, status=1).stdout.endswith("different: 0 keys, and 1 of 1 common tensor\n")

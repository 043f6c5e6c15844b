"""Awkward models, importance matrices and outputs for gguf-quantize, from a file that our converter did not write."""

import struct
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

from support import tiny
from support.container import F16, File, Tensor
from support.conversion import as_gguf, assert_same_model
from support.models import types_of, uneven_importance, values_of, write_imatrix
from support.programs import memory_cap, refusal, skip_under_sanitizers, success

FOUR_BITS = 0.15  # A relative error that any working 4-bit encoder stays under.


def written(**settings):
    source = as_gguf(tiny.llama(**settings))
    source.write()
    return source


def quantize(mix, *options, output="out.gguf", **settings):
    """Returns the notes."""
    return success("quantize", *options, "model.gguf", output, mix, 1, writes=output, **settings).stderr


def test_a_file_of_version_2():
    source = as_gguf(tiny.llama())
    source.version = 2
    source.write()
    quantize("Q8_0")
    assert_same_model("out.gguf", source, 0.01)


def test_type_names_in_lower_case():
    source = written()
    quantize("q4_k_m", "--output-tensor-type", "q8_0")
    assert_same_model("out.gguf", source, FOUR_BITS)
    types = types_of("out.gguf")
    assert (types["blk.0.attn_q.weight"], types["output.weight"]) == ("Q4_K", "Q8_0")


def test_an_override_that_names_the_base_type_beats_the_mix():
    written()
    quantize("Q4_K_M", "--tensor-type", "ffn_down=q4_k")
    tensors = File.read_strictly("out.gguf").tensors
    assert tensors["blk.1.ffn_down.weight"].type == GGMLQuantizationType.Q4_K
    assert tensors["blk.1.attn_v.weight"].type == GGMLQuantizationType.Q6_K


def test_rows_that_fit_no_block_become_f16_with_a_note():
    source = written(intermediate_size=200)
    notes = quantize("Q4_K_M")
    assert_same_model("out.gguf", source, FOUR_BITS)
    types = types_of("out.gguf")
    assert (types["blk.0.ffn_down.weight"], types["blk.0.ffn_up.weight"]) == ("F16", "Q4_K")
    assert "F16 is used instead of Q4_K" in notes and "200 columns" in notes


@pytest.mark.parametrize("mix", ["Q4_0", "Q8_0", "Q4_K_M"])
def test_blocks_without_a_range_stay_finite_and_zeros_stay_zeros(mix):
    checkpoint = tiny.llama(num_hidden_layers=1)
    for values in checkpoint.tensors.values():
        if values.ndim == 2:
            values[-1], values[0] = 0, 0.03125
    source = as_gguf(checkpoint)
    source.write()
    quantize(mix)
    assert_same_model("out.gguf", source, FOUR_BITS)
    assert [name for name, values in values_of("out.gguf").items() if values.ndim == 2 and values[-1].any()] == []


def test_an_imatrix_that_holds_nan():
    written()
    means = uneven_importance("model.gguf")
    means["blk.1.ffn_up.weight"][17] = np.nan
    error = refusal("quantize", "--imatrix", write_imatrix(means), "model.gguf", "out.gguf", "Q4_K_M")
    assert "blk.1.ffn_up.weight: its statistics hold NaN" in error


def test_an_imatrix_of_a_wider_model():
    written(intermediate_size=768)
    imatrix = write_imatrix(uneven_importance("model.gguf"))
    written()
    error = refusal("quantize", "--imatrix", imatrix, "model.gguf", "out.gguf", "Q4_K_M")
    assert "ffn_down.weight: its entry has 768 values" in error


def write_old_imatrix(means, name, chunks=4):
    content = struct.pack("<i", len(means))
    for entry, values in means.items():
        content += struct.pack(f"<i{len(entry)}sii", len(entry), entry.encode(), chunks, len(values))
        content += (values * chunks).tobytes()
    Path(name).write_bytes(content + struct.pack("<ii8s", chunks, 8, b"text.txt"))
    return name


def test_the_content_of_an_imatrix_tells_its_format_and_not_the_suffix():
    written(num_hidden_layers=1)
    means = uneven_importance("model.gguf")
    quantize("Q4_K_M", output="plain")
    quantize("Q4_K_M", "--imatrix", write_imatrix(means, "new.dat"), output="new")
    quantize("Q4_K_M", "--imatrix", write_old_imatrix(means, "old.gguf"), output="old")
    plain, new, old = (File.read_strictly(name).tensors for name in ("plain", "new", "old"))
    assert plain != new == old


def test_an_output_that_exists_is_left_alone():
    written()
    Path("out.gguf").write_text("a week of work")
    assert "out.gguf: the file exists already; add --force" in refusal("quantize", "model.gguf", "out.gguf", "Q8_0")


def test_the_input_is_not_replaced_under_another_spelling_even_by_force():
    written()
    error = refusal("quantize", "--force", "model.gguf", Path("model.gguf").resolve(), "Q8_0")
    assert "the same file as an input" in error


def test_an_output_in_a_folder_that_does_not_exist():
    written()
    assert "results/out.gguf: cannot create it: No such" in refusal(
        "quantize", "model.gguf", "results/out.gguf", "Q8_0"
    )


@pytest.mark.slow
def test_a_tensor_larger_than_memory_arrives_whole():
    """Each large matrix is 512 MiB as F32, and the process may have 384. Each is zero but for 256 final ones."""
    skip_under_sanitizers()
    source, inner = as_gguf(tiny.llama(num_hidden_layers=1)), 1 << 19
    source.keys["llama.feed_forward_length"] = ("u32", inner)
    shapes = {"gate": (256, inner), "up": (256, inner), "down": (inner, 256)}
    ones = np.ones(256, np.float16).tobytes()
    for part, shape in shapes.items():
        source.tensors[f"blk.0.ffn_{part}.weight"] = Tensor(shape, ones, F16, hole=512 * inner - len(ones))
    source.write()
    quantize("Q4_0", "--max-memory", "128MiB", preexec_fn=memory_cap(384 << 20), timeout=300)
    tensors = File.read_strictly("out.gguf").tensors
    for tensor in (tensors[f"blk.0.ffn_{part}.weight"] for part in shapes):
        assert tensor.type == GGMLQuantizationType.Q4_0
        last_blocks = np.frombuffer(tensor.data[-16 * 18 :], np.uint8)
        np.testing.assert_allclose(quants.dequantize(last_blocks, tensor.type), np.repeat([0, 1], 256), atol=0.05)

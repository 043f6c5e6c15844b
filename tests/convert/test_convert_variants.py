"""Every legal form of a checkpoint's folder, weights and vocabulary gives the whole model, and touches nothing else."""

import codecs
import hashlib
import json
import math
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from gguf import TokenType

from support import families, stored, tiny
from support.chat import CHATML
from support.container import File, Tensor
from support.conversion import as_gguf, assert_same_model
from support.programs import refusal, success
from support.vocabularies import add_token, tokenize

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def chat_model(**settings):
    source = tiny.llama(**settings)
    source.tensors = {name: np.float16(values) for name, values in source.tensors.items()}
    source.tokenizer_config |= {"chat_template": CHATML, "model_max_length": int(1e30)}
    return source


def convert(folder, outtype="f32", output="out.gguf"):
    """Returns the notes."""
    return success("convert", folder, "-o", output, "--outtype", outtype, writes=output).stderr


def assert_converts(folder, wanted):
    notes = convert(folder)
    assert_same_model("out.gguf", wanted)
    return notes


def keys_from(folder):
    convert(folder)
    return File.read_strictly("out.gguf").keys


@pytest.mark.parametrize("settings", [{}, {"head_dim": 64}], ids=str)
def test_a_clean_folder(settings):
    """Four query heads share each KV head, so K's rows are reordered by the KV count, and both by head_dim."""
    source = chat_model(**settings)
    assert_converts(source.save(), as_gguf(source))


def test_paths_with_spaces_accents_and_a_final_slash():
    source, output = chat_model(), "My Models/résultat 100%.gguf"
    convert(f"{source.save('My Models/modèle 小 [v2]')}/", output=output)
    assert_same_model(output, as_gguf(source))


def test_a_second_copy_of_the_weights_beside_the_shards_is_passed_over():
    source = chat_model()
    folder = source.save_in_shards()
    copy = {"tok_embeddings.weight": source.tensors["model.embed_tokens.weight"]}
    stored.save_file(copy, folder / "consolidated.safetensors")
    assert "passed over: consolidated.safetensors" in assert_converts(folder, as_gguf(source))


def test_a_snapshot_of_links_that_leave_the_folder_for_names_without_extensions():
    source = chat_model()
    folder = source.save_in_shards("cache/snapshots/main")
    Path("cache/blobs").mkdir()
    for path in list(folder.iterdir()):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        path.rename(f"cache/blobs/{digest}")
        path.symlink_to(f"../../blobs/{digest}")
    assert_converts(folder, as_gguf(source))


def test_safetensors_data_at_an_odd_offset():
    source = chat_model()
    path = source.save() / "model.safetensors"
    content = path.read_bytes()
    (size,) = struct.unpack_from("<Q", content)
    assert size % 8 == 0
    path.write_bytes(struct.pack("<Q", size + 3) + content[8 : 8 + size] + b"   " + content[8 + size :])
    assert_converts("model", as_gguf(source))


def test_bare_infinity_and_nan_in_settings_that_nobody_reads():
    source = chat_model(clip_range=[-math.inf, math.inf], best_loss=math.nan)
    assert_converts(source.save(), as_gguf(source))


def test_json_files_with_a_bom_and_crlf():
    source = chat_model()
    for path in source.save_in_shards().glob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False) + "\n"
        path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert_converts("model", as_gguf(source))


def test_fp8_weights_are_multiplied_by_their_scales():
    source, name = chat_model(), "model.layers.1.mlp.up_proj.weight"
    codes = np.random.default_rng(5).integers(0x08, 0x78, (512, 256), np.uint8)  # Normal and positive.
    scales = np.float32(2.0 ** -np.arange(8, 16)).reshape(4, 2)
    magnitudes = (1 + (codes & 7) / 8) * 2.0 ** (np.int32(codes >> 3) - 7)
    source.tensors[name] = magnitudes * np.kron(scales, np.ones((128, 128)))
    wanted = as_gguf(source)
    source.tensors |= {name: stored.Bits("F8_E4M3", codes), f"{name}_scale_inv": scales}
    source.config["quantization_config"] = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    assert_converts(stored.save(source), wanted)


def test_tensor_names_without_the_model_prefix():
    source = chat_model(tie_word_embeddings=True)
    wanted = as_gguf(source)
    source.tensors = {name.removeprefix("model."): values for name, values in source.tensors.items()}
    assert_converts(source.save(), wanted)


def test_rotary_frequencies_among_the_weights_are_left_out():
    source = chat_model()
    wanted, frequencies = as_gguf(source), np.float32(source.config["rope_theta"] ** (-np.arange(16) / 16))
    source.tensors |= {f"model.layers.{i}.self_attn.rotary_emb.inv_freq": frequencies for i in range(2)}
    assert_converts(source.save(), wanted)


def test_a_tied_head_that_differs_in_its_last_value_is_kept():
    source = chat_model(tie_word_embeddings=True)
    source.tensors["lm_head.weight"] = source.tensors["model.embed_tokens.weight"].copy()
    source.tensors["lm_head.weight"][-1, -1] += 1
    assert "lm_head.weight differs" in assert_converts(source.save(), as_gguf(source))


def test_every_norm_of_gemma_gains_one_in_f32():
    """F16 would round the sum."""
    source = families.checkpoint("gemma3")
    source.tensors = {name: np.float16(values) for name, values in source.tensors.items()}
    parts = {
        "input_layernorm": "attn_norm",
        "self_attn.q_norm": "attn_q_norm",
        "self_attn.k_norm": "attn_k_norm",
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "post_feedforward_layernorm": "post_ffw_norm",
    }
    layers = range(source.config["num_hidden_layers"])
    norms = {f"model.layers.{i}.{old}": f"blk.{i}.{new}" for i in layers for old, new in parts.items()}
    convert(source.save(), "f16")
    tensors = File.read_strictly("out.gguf").tensors
    for old, new in (norms | {"model.norm": "output_norm"}).items():
        assert tensors[f"{new}.weight"] == Tensor.of(np.float32(source.tensors[f"{old}.weight"]) + 1), new


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_theta": 7e5, "rope_scaling": {"type": "linear", "factor": 4}},
        {"rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 7e5}},
        {"rope_theta": 5e4, "rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 7e5}},
    ],
    ids=["old", "new", "both"],
)
def test_linear_rope_in_either_spelling(settings):
    source = chat_model(rope_theta=7e5)
    wanted = as_gguf(source)
    wanted.keys |= {"llama.rope.scaling.type": ("str", "linear"), "llama.rope.scaling.factor": ("f32", 4)}
    del source.config["rope_theta"]
    source.config |= settings
    assert_converts(source.save(), wanted)


def test_a_weight_too_large_for_f16_needs_a_wider_type():
    source = tiny.llama()
    source.tensors["model.layers.1.mlp.down_proj.weight"][200, 300] = 98304
    error = refusal("convert", source.save(), "-o", "out.gguf", "--outtype", "f16")
    assert "blk.1.ffn_down.weight: it holds a value too large for F16" in error
    assert_converts("model", as_gguf(source))


def test_a_shard_that_is_cut_short_is_named():
    path = tiny.llama().save_in_shards() / tiny.SHARDS[1]
    os.truncate(path, path.stat().st_size - 5000)
    assert f"{path}: the file is cut short: 5000 bytes are missing" in refusal("convert", "model", "-o", "out.gguf")


def test_an_adapter_is_no_model_even_with_the_config_of_its_base():
    (tiny.llama().save() / "model.safetensors").unlink()
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["v_proj"]}
    Path("model/adapter_config.json").write_text(json.dumps(settings))
    name = "base_model.model.model.layers.0.self_attn.v_proj.lora_{}.weight"
    factors = {name.format("A"): np.ones((4, 256), np.float16), name.format("B"): np.ones((64, 4), np.float16)}
    stored.save_file(factors, "model/adapter_model.safetensors")
    assert "adapter, not a whole model" in refusal("convert", "model", "-o", "out.gguf")


def test_a_split_pattern_that_gguf_cannot_name_is_refused():
    source, pattern = tiny.llama(), r"\p{L}{1,3}|\p{N}{1,4}|[^\p{L}\p{N}]"
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    source.tokenizer["pre_tokenizer"] = {
        "type": "Sequence",
        "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}],
    }
    error = refusal("convert", source.save(), "-o", "out.gguf")
    assert "no pre-tokenizer that GGUF can name" in error and pattern in error


def test_a_normalizer_that_llama_cpp_lacks_is_refused():
    source = tiny.llama()
    source.tokenizer["normalizer"] = {"type": "NFKC"}
    error = refusal("convert", source.save(), "-o", "out.gguf")
    assert "does not apply the normalizer NFKC" in error and "--allow-inexact" in error


def test_merges_written_as_strings():
    source = chat_model()
    wanted = as_gguf(source)
    source.tokenizer["model"]["merges"] = wanted.keys["tokenizer.ggml.merges"][1]
    assert_converts(source.save(), wanted)


def test_spare_rows_of_the_embedding_get_distinct_unused_tokens():
    source = chat_model(vocab_size=tiny.VOCABULARY + 11)
    keys = keys_from(source.save())
    tokens, types = keys["tokenizer.ggml.tokens"][1], keys["tokenizer.ggml.token_type"][1]
    assert tokens[:-11] == as_gguf(source).keys["tokenizer.ggml.tokens"][1]
    assert len(set(tokens)) == len(tokens)
    assert types[tiny.VOCABULARY :] == [TokenType.UNUSED] * 11


def test_an_added_token_past_the_last_row_is_dropped_with_a_note():
    source = chat_model()
    token = add_token(source.tokenizer, "<filler>", special=True)
    assert f'added token {token} ("<filler>"): dropped' in assert_converts(source.save(), as_gguf(source))


def test_added_tokens_that_hold_white_space_are_matched_in_the_raw_text():
    source = chat_model(vocab_size=tiny.VOCABULARY + 3)
    added = {add_token(source.tokenizer, token) for token in ("\n\t", "    ", "<row end>")}
    text = "<|im_start|>the river\n\tthe stone    a garden<row end> in winter<|im_end|>"
    convert(source.save())
    assert added <= set(source.encode(text))
    assert tokenize("out.gguf", text) == source.encode(text)


def test_negative_and_null_token_ids_mean_no_token():
    source = chat_model(pad_token_id=-1, unk_token_id=None)
    assert_converts(source.save(), as_gguf(source))
    assert (
        not {"tokenizer.ggml.padding_token_id", "tokenizer.ggml.unknown_token_id"} & File.read("out.gguf").keys.keys()
    )


def test_a_start_token_that_only_the_post_processor_adds():
    source, marker = chat_model(), tiny.MARKERS[1]
    start = {"SpecialToken": {"id": marker, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    template = {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {marker: {"id": marker, "ids": [1], "tokens": [marker]}},
    }
    source.tokenizer["post_processor"] = {"type": "Sequence", "processors": [BYTE_LEVEL, template]}
    keys = keys_from(source.save())
    assert (keys["tokenizer.ggml.add_bos_token"], keys["tokenizer.ggml.bos_token_id"]) == (("bool", True), ("u32", 1))


def test_a_second_stop_token_in_the_generation_config():
    source = chat_model(vocab_size=tiny.VOCABULARY + 1)
    stop = add_token(source.tokenizer, "<|over|>", special=True)
    (source.save() / "generation_config.json").write_text(json.dumps({"bos_token_id": 1, "eos_token_id": [2, stop]}))
    keys = keys_from("model")
    assert {("u32", 2), ("u32", stop)} <= {
        keys.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot", "eom")
    }


def test_a_chat_template_in_its_own_file_keeps_every_byte():
    template = "{# réponse #}\n" + CHATML + "\n"
    (tiny.llama().save() / "chat_template.jinja").write_bytes(template.encode())
    assert keys_from("model")["tokenizer.chat_template"] == ("str", template)

"""Checkpoints as training runs leave them convert like clean ones, or are refused by their true cause."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import families, tiny
from support.models import converted, keys_of
from support.programs import refusal, run


def small(**settings):
    return tiny.llama(**tiny.SMALL, **settings)


def assert_same_file(checkpoint, clean):
    run("convert", checkpoint.save("saved/model"), "-o", "saved.gguf")
    assert Path("saved.gguf").read_bytes() == Path(converted(clean)).read_bytes()


def renamed(checkpoint, rename):
    return replace(checkpoint, tensors={rename(name): values for name, values in checkpoint.tensors.items()})


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._fsdp_wrapped_module.{name}",
        lambda name: f"_orig_mod.base_model.model.{name}",
        lambda name: f"_forward_module.model.{name}",
        lambda name: name.replace(".self_attn", "._fsdp_wrapped_module._checkpoint_wrapped_module.self_attn"),
        lambda name: name.replace(".weight", "._orig_mod.weight"),
    ],
)
def test_wrappers_in_names(rename):
    assert_same_file(renamed(small(), rename), small())


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("model.visual.", "model.language_model.visual."),
        lambda name: name.replace("language_model.", "language_model." * 3),
        lambda name: name.replace("mtp.", "model.mtp."),
    ],
)
def test_parts_saved_under_another_part(rename):
    clean = families.checkpoint("qwen35-mtp-vision")
    assert renamed(clean, rename).tensors.keys() != clean.tensors.keys()
    assert_same_file(renamed(clean, rename), clean)


def test_tables_that_rope_caches():
    checkpoint = small()
    for table in ("inv_freq", "cos_cached", "sin_cached"):
        checkpoint.tensors[f"model.layers.0.self_attn.rotary_emb.{table}"] = np.ones(8, np.float32)
    assert_same_file(checkpoint, small())


def test_a_tensor_under_two_names_is_refused():
    checkpoint = small()
    checkpoint.tensors["_orig_mod.model.norm.weight"] = np.ones(64, np.float32)
    assert "model.norm.weight" in refusal("convert", checkpoint.save())


def test_the_layers_of_an_adapter_that_was_never_merged():
    checkpoint = renamed(small(), lambda name: name.replace("v_proj.", "v_proj.base_layer."))
    checkpoint.tensors["model.layers.0.self_attn.v_proj.lora_A.default.weight"] = np.ones((4, 64), np.float32)
    assert "merge_and_unload" in refusal("convert", checkpoint.save(), "--allow-inexact")


@pytest.mark.parametrize("name", ["FSDPLlamaForCausalLM", "OptimizedModule", "PeftModelForCausalLM"])
def test_wrappers_as_the_class(name):
    assert_same_file(small(architectures=[name]), small())


def test_a_wrapper_does_not_hide_another_head():
    checkpoint = small(architectures=["FSDPLlamaForSequenceClassification"])
    assert "LlamaForSequenceClassification is not" in refusal("convert", checkpoint.save(), "--allow-inexact")


@pytest.mark.parametrize(
    "settings",
    [
        {"auto_map": {"AutoModelForCausalLM": "org/code--modeling_own.OwnForCausalLM"}},
        {"auto_map": {"AutoModel": "modeling_own.OwnModel"}},
        {"auto_map": {"AutoConfig": "configuration_own.OwnConfig"}},
        {"architectures": ["OwnForCausalLM"]},
    ],
)
def test_a_class_of_its_own_needs_the_flag(settings):
    folder = small(**settings).save()
    for job in (["convert", folder], ["run", folder, "-p", "a", "-n", 1]):
        assert all(words in refusal(*job) for words in ("Own", "--allow-inexact"))
        assert "Own" in run(*job, "--allow-inexact").stderr


def test_the_auto_map_of_phi_3_passes():
    auto_map = {
        "AutoConfig": "microsoft/Phi-3-mini-4k-instruct--configuration_phi3.Phi3Config",
        "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM",
        "AutoModelForSequenceClassification": "modeling_phi3.Phi3ForSequenceClassification",
        "AutoTokenizer": "Xenova/gpt-4o",
    }
    assert_same_file(families.checkpoint("phi3", auto_map=auto_map), families.checkpoint("phi3"))


def test_scaling_added_beside_the_newer_settings_keeps_their_base():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
    checkpoint = small(rope_scaling=yarn, rope_parameters={"rope_type": "default", "rope_theta": 50000.0})
    del checkpoint.config["rope_theta"]
    assert_same_file(checkpoint, small(rope_scaling=yarn))
    assert keys_of("saved.gguf")["llama.rope.freq_base"] == 50000

"""Adapters as other libraries and training runs leave them, and what is saved beside the factors."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support import families, stored, tiny
from support.adapters import LINEAR, PREFIX, Adapter
from support.models import bytes_of, converted, keys_of, quantized, values_of
from support.programs import refusal, run

EMBEDDING, QUERIES = "model.embed_tokens", "model.layers.0.self_attn.q_proj"
LORA = ["--lora", "adapter"]


def small(**settings):
    return tiny.llama(**tiny.SMALL | settings)


def assert_gives(merged, *source):
    run("convert", *source, "-o", "out.gguf", "--force", "-t", 3)
    if not Path("merged.gguf").exists():
        converted(merged, name="merged")
    found, wanted = values_of("out.gguf"), values_of("merged.gguf")
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=0, atol=1e-6, err_msg=name)


def save_for_mlx(adapter, **settings):
    """mlx-lm computes x @ lora_a @ lora_b, times the scale."""
    endings = {"lora_A.weight": "lora_a", "lora_B.weight": "lora_b", "lora_magnitude_vector": "m"}
    endings |= {"lora_embedding_A": "lora_a", "lora_embedding_B": "lora_b"}
    tensors = {}
    for name, values in adapter.tensors.items():
        for old, new in endings.items():
            name = name.replace(old, new)
        tensors[name.removeprefix(PREFIX)] = np.ascontiguousarray(values.T)
    parameters = {"rank": adapter.config["r"], "scale": adapter.config["lora_alpha"] / adapter.config["r"]}
    config = {"fine_tune_type": "dora" if adapter.config.get("use_dora") else "lora", "lora_parameters": parameters}
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text(json.dumps(config | settings))
    stored.save_file(tensors, "adapter/adapters.safetensors")
    Path("adapter/0000100_adapters.safetensors").write_text("an earlier step")


@pytest.mark.parametrize(
    ("make", "targets", "dora"),
    [
        (small, f"{LINEAR}|{EMBEDDING}|lm_head", False),
        (small, LINEAR, True),
        (lambda: small(tie_word_embeddings=True), EMBEDDING, False),
        (tiny.gpt2, LINEAR, False),
    ],
)
def test_mlx(make, targets, dora):
    base = make()
    adapter = Adapter(base, targets, use_dora=dora)
    save_for_mlx(adapter)
    for source in [converted(base), "model"]:
        assert_gives(adapter.merged, source, *LORA)


def test_mlx_as_a_file_for_llama_cpp():
    adapter = Adapter(small(), f"{LINEAR}|{EMBEDDING}")
    save_for_mlx(adapter)
    assert not run("convert", small().save(), *LORA, "--as-adapter", "-o", "mlx.gguf", "-q").stderr
    run("convert", "model", "--lora", adapter.save("peft"), "--as-adapter", "-o", "peft.gguf")
    assert bytes_of("mlx.gguf") == bytes_of("peft.gguf")


@pytest.mark.parametrize(
    ("settings", "tensors"),
    [
        ({"fine_tune_type": "full"}, {}),
        ({"lora_parameters": {"rank": 4, "alpha": 8}}, {}),
        ({"lora_parameters": {"scale": 2}}, {}),
        ({}, {"model.layers.0.mlp.switch_mlp.up_proj.lora_a": (2, 4, 64)}),
        ({}, {"model.norm.weight": (64,)}),
        ({}, {f"{EMBEDDING}.m": (600,)}),
    ],
)
def test_what_cannot_be_read_of_mlx(settings, tensors):
    adapter = Adapter(small(), "q_proj")
    adapter.tensors |= {name: adapter.noise(*shape) for name, shape in tensors.items()}
    save_for_mlx(adapter, **settings)
    assert "MLX" in refusal("convert", small().save(), *LORA)


WRAPPINGS = {
    "compiled": [(PREFIX, f"_orig_mod.{PREFIX}")],
    "compiled inside": [(PREFIX, f"{PREFIX}_orig_mod.")],
    "distributed": [(PREFIX, f"module.{PREFIX}")],
    "twice": [(PREFIX, PREFIX * 2)],
    "value model": [(PREFIX, f"pretrained_model.{PREFIX}")],
    "sharded": [("layers.0.", "layers.0._fsdp_wrapped_module."), ("lora_A.", "lora_A._fsdp_wrapped_module.")],
    "checkpointed": [("layers.0.", "layers.0._checkpoint_wrapped_module.")],
    "state dict": [("lora_A.", "lora_A.default."), ("lora_B.", "lora_B.default.")],
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_wrappers_in_the_names(wrapping):
    """With two stacks of experts, which are told apart by each other's names, and a pattern for a whole name."""
    base = families.checkpoint("mixtral-stacked")
    adapter = Adapter(base, "q_proj", peft_version="0.22.0", alpha_pattern={f"^{QUERIES}": 11})
    adapter.adapt_experts(["gate_up_proj", "down_proj"], False)
    for old, new in WRAPPINGS[wrapping]:
        adapter.tensors = {name.replace(old, new): values for name, values in adapter.tensors.items()}
        adapter.config["alpha_pattern"] = {k.replace(old, new): v for k, v in adapter.config["alpha_pattern"].items()}
    assert_gives(adapter.merged, base.save(), "--lora", adapter.save())


def test_language_model_three_times_over():
    adapter = Adapter(small(), "q_proj", alpha_pattern={QUERIES: 11})
    adapter.config["alpha_pattern"] = {QUERIES.replace("model.", "model.language_model."): 11}
    thrice = "model." + "language_model." * 3 + "layers"
    adapter.tensors = {name.replace("model.layers", thrice): values for name, values in adapter.tensors.items()}
    assert_gives(adapter.merged, small().save(), "--lora", adapter.save())


def test_what_only_training_needs_is_passed_over():
    adapter = Adapter(small(), "q_proj", velora_config={"num_groups": 8})
    names = [f"{QUERIES}.lora_velora_embed", f"{QUERIES}.lora_monteclora_sampler.std_prior", "v_head.summary.weight"]
    adapter.tensors |= {PREFIX + name: adapter.noise(8) for name in [*names, "model.rotary_emb.inv_freq"]}
    adapter.save()
    for name in ["optimizer.pt", "training_args.bin", "trainer_state.json", "rng_state_0.pth", "config.json"]:
        Path("adapter", name).write_text("not read")
    assert_gives(adapter.merged, small().save(), *LORA)


def test_a_state_dict_of_two_adapters():
    adapter = Adapter(small(), "q_proj")
    adapter.tensors = {
        name.replace(".weight", ".one.weight" if ".0." in name else ".two.weight"): values
        for name, values in adapter.tensors.items()
    }
    assert "two adapters" in refusal("convert", small().save(), "--lora", adapter.save())


def test_weights_that_were_not_gathered():
    adapter = Adapter(small(), "q_proj")
    adapter.tensors = {name: np.zeros(0, np.float32) for name in adapter.tensors}
    assert "without gathering" in refusal("convert", small().save(), "--lora", adapter.save())


def test_a_trainers_folder_points_to_its_checkpoints():
    os.mkdir("run")
    Adapter(small()).save("run/checkpoint-500")
    assert "inside: checkpoint-500" in refusal("convert", small().save(), "--lora", "run")


def test_trained_weights_beside_the_adapter_are_not_dropped():
    Path(Adapter(small()).save(), "trainable_params.bin").touch()
    assert "trainable_params.bin" in refusal("convert", small().save(), *LORA)
    run("convert", "model", *LORA, "--allow-inexact")


def save_tokenizer(base, **settings):
    """Into the adapter's folder, as a trainer does."""
    Path("adapter/tokenizer.json").write_text(json.dumps(base.tokenizer))
    config = json.loads(Path("model/tokenizer_config.json").read_text())
    Path("adapter/tokenizer_config.json").write_text(json.dumps(config | settings))


def tokenizer_keys(model):
    return {name: value for name, value in keys_of(model).items() if name.startswith("tokenizer.")}


@pytest.mark.parametrize("difference", ["tokens", "chat template", "stop token"])
def test_another_tokenizer_is_merged_into_a_gguf_file_and_fits_no_adapter_file(difference):
    base = small(vocab_size=608)
    model = converted(base)
    Adapter(base).save()
    tokenizer = json.loads(json.dumps(base.tokenizer))
    if difference == "tokens":
        spare = max(tokenizer["model"]["vocab"].values()) + 1
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": spare, "content": "<tool>"})
    base.tokenizer = tokenizer
    changes = {"chat template": {"chat_template": "{{ messages[0].content }}"}, "stop token": {"eos_token": "Z"}}
    save_tokenizer(base, **changes.get(difference, {}))
    run("convert", "model", *LORA, "-o", "wanted.gguf")
    assert difference in run("convert", model, *LORA, "-o", "out.gguf").stderr
    found, wanted = tokenizer_keys("out.gguf"), tokenizer_keys("wanted.gguf")
    assert {name: found[name] for name in wanted} == wanted != tokenizer_keys(model)
    assert difference in refusal("convert", model, *LORA, "--as-adapter")
    run("convert", model, *LORA, "--as-adapter", "--allow-inexact")


def test_the_same_tokenizer_changes_nothing():
    model = converted(small())
    Adapter(small()).save()
    save_tokenizer(small(), pad_token="Z")
    assert not run("convert", model, *LORA, "-o", "out.gguf", "-q").stderr
    assert keys_of("out.gguf") == keys_of(model)
    assert not run("convert", model, *LORA, "--as-adapter", "-q").stderr
    Path("adapter/tokenizer.json").write_text("{}")
    assert "tokenizer cannot be used" in refusal("convert", model, *LORA)


def test_an_adapter_file_needs_the_embedding_that_it_was_trained_with():
    base = small()
    adapter, table = Adapter(base, EMBEDDING), base.tensors[f"{EMBEDDING}.weight"].copy()
    adapter.tensors[f"{PREFIX}{EMBEDDING}.base_layer.weight"] = table
    adapter.save("same")
    table[590] = table.mean(0)
    adapter.save()
    for model in [converted(base), quantized("model.gguf", "Q4_0")]:
        assert not run("convert", model, "--lora", "same", "--as-adapter", "-q").stderr
        assert "row 590 of token_embd.weight" in refusal("convert", model, *LORA, "--as-adapter")

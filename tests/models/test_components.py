"""Each component of a checkpoint opens as a model of its own."""

import hashlib

import numpy as np
import pytest

from support import families
from support.models import converted
from support.programs import refusal, report, run

# The starts of the stored names of a component, and some names that its source must have.
COMPONENTS = {
    ("gemma3-vision", "vision"): (
        ("vision_tower.", "multi_modal_projector."),
        {"vision_tower.encoder.layers.0.mlp.fc1.bias": "v.blk.0.mlp.fc1.bias"},
    ),
    ("gemma4-moe-vision", "vision"): (
        ("model.vision_tower.", "model.embed_vision."),
        {"model.embed_vision.embedding_projection.weight": "mm.embedding_projection.weight"},
    ),
    ("gemma4-unified", "vision"): (
        ("model.vision_embedder.", "model.embed_vision."),
        {"model.vision_embedder.pos_embedding": "v.pos_embedding"},
    ),
    ("idefics3-vision", "vision"): (
        ("model.vision_model.", "model.connector."),
        {"model.vision_model.encoder.layers.0.layer_norm1.weight": "v.blk.0.layer_norm1.weight"},
    ),
    ("qwen35-mtp-vision", "vision"): (
        ("model.visual.",),
        {
            "model.visual.blocks.0.attn.qkv.weight": "v.blk.0.attn.qkv.weight",
            "model.visual.merger.norm.bias": "mm.norm.bias",
        },
    ),
    ("qwen35-mtp-vision", "mtp"): (
        ("mtp.",),
        {"mtp.layers.0.mlp.up_proj.weight": "mtp.blk.0.mlp.up_proj.weight", "mtp.fc.weight": "mtp.fc.weight"},
    ),
    ("bert", "pooler"): (("pooler.",), {"pooler.dense.weight": "pooler.dense.weight"}),
}


def sha256(values):
    return hashlib.sha256(values.tobytes()).hexdigest()


def opened(folder, component):
    return report("inspect", folder, "--component", component, "--sha256")


@pytest.mark.parametrize(("family", "component"), COMPONENTS)
def test_a_component_has_its_own_tensors_with_the_stored_values(family, component):
    starts, names = COMPONENTS[family, component]
    checkpoint = families.checkpoint(family)
    stored = {name: values for name, values in checkpoint.tensors.items() if name.startswith(starts)}
    found = opened(checkpoint.save(), component)
    hashes = found["sha256"]["tensors"]
    assert sorted(hashes.values()) == sorted(map(sha256, stored.values()))
    assert all(hashes[ours] == sha256(stored[theirs]) for theirs, ours in names.items())
    parameters = sum(values.size for values in stored.values())
    assert found["parameters"] == parameters
    assert {"name": component, "parameters": parameters} in found["components"]


def test_the_summary_lists_the_components_and_the_text_model_is_the_default():
    checkpoint = families.checkpoint("qwen35-mtp-vision")
    folder = checkpoint.save()
    listed = report("inspect", folder)["components"]
    assert [item["name"] for item in listed] == ["text", "vision", "mtp"]
    assert sum(item["parameters"] for item in listed) == sum(values.size for values in checkpoint.tensors.values())
    assert [line.split()[0] for line in run("inspect", folder).stdout.splitlines()[-3:]] == ["text", "vision", "mtp"]
    assert opened(folder, "text") == report("inspect", folder, "--sha256")
    assert "--component" not in run("inspect", families.checkpoint("qwen35").save("plain")).stdout


def test_a_tower_needs_no_tokenizer_and_gets_no_notes():
    folder = families.checkpoint("gemma3-vision").save()
    (folder / "tokenizer.json").unlink()
    done = run("inspect", folder, "--component", "vision")
    assert "vision, 1 layers" in done.stdout and not done.stderr


def test_the_released_spelling_of_a_tower_gives_the_same_source():
    checkpoint = families.checkpoint("gemma3-vision")
    expected = opened(checkpoint.save(), "vision")["sha256"]
    checkpoint.tensors = {
        name.replace("vision_tower.", "vision_tower.vision_model."): values
        for name, values in checkpoint.tensors.items()
    }
    checkpoint.tensors["vision_tower.vision_model.embeddings.position_ids"] = np.arange(196)[None]
    assert opened(checkpoint.save("released"), "vision")["sha256"] == expected


def test_types_are_kept_and_every_rank_fits():
    checkpoint = families.checkpoint("gemma4-moe-vision")
    added = {"layers.11.conv.weight": np.ones((2, 3, 4, 5, 6), np.float16), "input_max": np.array(2.5, np.float32)}
    checkpoint.tensors |= {f"model.audio_tower.{name}": values for name, values in added.items()}
    found = opened(checkpoint.save(), "audio")
    assert {tensor["name"]: (tensor["type"], tensor["shape"]) for tensor in found["tensors"]} == {
        "a.blk.11.conv.weight": ("F16", [6, 5, 4, 6]),
        "a.input_max": ("F32", [1]),
    }
    assert sorted(found["sha256"]["tensors"].values()) == sorted(map(sha256, added.values()))
    assert found["metadata"]["audio.block_count"] == 12


def test_a_tower_of_integers_stops_only_the_tower():
    checkpoint = families.checkpoint("gemma3-vision")
    checkpoint.tensors["vision_tower.codes"] = np.ones((4, 4), np.int32)
    converted(checkpoint)
    assert "vision_tower.codes" in refusal("inspect", "model", "--component", "vision")


@pytest.mark.parametrize(
    ("family", "tensor"), [("qwen3", "visual.proj.weight"), ("qwen35-mtp-vision", "mtp.gate.weight")]
)
def test_a_stray_tensor_is_no_component(family, tensor):
    checkpoint = families.checkpoint(family)
    checkpoint.tensors[tensor] = np.ones((4, 4), np.float32)
    assert tensor in refusal("convert", checkpoint.save(), "-o", "out.gguf")


def test_a_component_that_is_not_there_is_refused_with_those_that_are():
    model = converted(families.checkpoint("gemma3-vision"))
    for name in ["audio", "vison"]:
        assert refusal("inspect", "model", "--component", name).endswith("choose one of: text, vision")
    assert "is for checkpoints" in refusal("inspect", model, "--component", "vision")

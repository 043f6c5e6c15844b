"""llama.cpp runs our conversions as transformers runs the checkpoints."""

from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFReader

from support import tiny
from support.programs import llama, report, run

pytestmark = pytest.mark.real

CONTEXT = 128
MISTRAL = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}


def divergence(folder):
    """The largest KLD, over the second half of one chunk, of llama.cpp's predictions from transformers'."""
    import torch
    from transformers import AutoModelForCausalLM

    run("convert", folder, "-o", "model.gguf", "--outtype", "f32")
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-t", 1]
    chunk = ["-f", tiny.TEXT, "-c", CONTEXT, "-b", CONTEXT, "--chunks", 1]
    llama("perplexity", "-m", "model.gguf", *chunk, *exact, "--kl-divergence-base", "logits")
    content = Path("logits").read_bytes()
    vocabulary = int(np.frombuffer(content, "<i4", 1, 12)[0])
    tokens = np.frombuffer(content, "<i4", CONTEXT, 20)
    record = np.dtype([("scale", "<f4"), ("floor", "<f4"), ("codes", "<u2", vocabulary + vocabulary % 2)])
    records = np.frombuffer(content, record, offset=20 + 4 * CONTEXT)
    logits = records["scale"][:, None].astype(np.float64) * records["codes"][:, :vocabulary]

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        truth = model(torch.tensor(tokens)[None].long()).logits[0, CONTEXT // 2 : -1].double()
    truth = truth.maximum(truth.max(-1, keepdim=True).values - 16).log_softmax(-1)  # The file is clipped so.
    return float((truth.exp() * (truth - torch.tensor(logits).log_softmax(-1))).sum(-1).max())


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (tiny.llama, {"head_dim": 48, "attention_bias": True, "mlp_bias": True}),
        (tiny.llama, {"rope_scaling": tiny.LLAMA3_ROPE, "tie_word_embeddings": True}),
        (tiny.llama, {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 300.0}}),
        (tiny.llama, MISTRAL),
        (tiny.gpt2, {"n_inner": 200}),
    ],
    ids=["biases", "llama3", "linear", "mistral", "gpt2"],
)
def test_tiny_models(family, settings):
    assert divergence(family(**settings).save()) < 1e-6


@pytest.mark.parametrize("checkpoint", ["smollm", "distilgpt2"])
def test_released_models(checkpoint, request):
    assert divergence(request.getfixturevalue(checkpoint)) < 1e-4


def test_bf16_is_kept_as_it_is_stored(smollm):
    import torch
    from safetensors import safe_open

    assert report("convert", smollm)["output"] == "SmolLM2-135M-Instruct-BF16.gguf"
    tensors = {tensor.name: tensor for tensor in GGUFReader("SmolLM2-135M-Instruct-BF16.gguf").tensors}
    stored = safe_open(Path(smollm, "model.safetensors"), "pt").get_tensor("model.layers.7.mlp.up_proj.weight")
    assert tensors["blk.7.ffn_up.weight"].data.tobytes() == stored.view(torch.int16).numpy().tobytes()


@pytest.mark.parametrize("model_type", ["llama", "mistral", "gpt2"])
def test_absent_fields_have_the_defaults_of_transformers(model_type):
    """Sizes are left out one at a time, in models that are small in every other way."""
    from transformers import AutoConfig

    defaults = AutoConfig.for_model(model_type)
    if model_type == "gpt2":
        family, small = tiny.gpt2, {"n_embd": 24, "n_layer": 1, "n_inner": 8}
        fields = ["vocab_size", "n_positions", "n_embd", "n_layer", "n_head", "n_inner", "layer_norm_epsilon"]
    else:
        family = tiny.llama
        small = {"model_type": model_type, "architectures": None, "hidden_size": 32, "intermediate_size": 8}
        small |= {"num_hidden_layers": 1, "num_attention_heads": 32, "head_dim": 2}
        fields = ["vocab_size", "max_position_embeddings", "hidden_size", "intermediate_size", "num_hidden_layers"]
        fields += ["num_attention_heads", "num_key_value_heads", "rms_norm_eps", "rope_theta"]
    for field in [*fields, "tie_word_embeddings"]:
        value = defaults.rope_parameters[field] if field == "rope_theta" else getattr(defaults, field)
        checkpoint = family(**small | {field: value})
        run("convert", checkpoint.save(f"{field}/given/model"), "-o", "given.gguf", "--force")
        del checkpoint.config[field]
        run("convert", checkpoint.save(f"{field}/absent/model"), "-o", "absent.gguf", "--force")
        assert Path("given.gguf").read_bytes() == Path("absent.gguf").read_bytes(), field

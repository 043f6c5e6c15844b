"""Records a tiny model of each family: its config, the tensors that transformers saves for it, and a digest of
what transformers computes. The weights follow from their names, so they are not stored.

    cd tests && "$(../scripts/judges)/python" -m families.record [NAME]...

No two sizes are alike by chance, and windows and original contexts are shorter than the text.
"""

import json
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.numpy import load_file

from support import families, tiny

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

CONTEXT = 640
SPANNING: Config = {
    "vocab_size": tiny.VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "max_position_embeddings": CONTEXT,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = SPANNING | {"num_key_value_heads": 2}
USUAL = GROUPED | {"head_dim": 32}
YARN = {"type": "yarn", "factor": 20.0, "original_max_position_embeddings": 32}
LONG_ROPE = {"type": "longrope", "short_factor": [1, 1.1, 1.2, 1.4, 1.7, 2], "long_factor": [1, 2, 3, 5, 8, 13]}
PHI4 = GROUPED | {"partial_rotary_factor": 0.75, "rope_scaling": LONG_ROPE, "tie_word_embeddings": True}
EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
MIXTRAL = USUAL | {"num_local_experts": 5, "num_experts_per_tok": 2}
QWEN3_MOE = USUAL | EXPERTS | {"norm_topk_prob": True}
QWEN35 = USUAL | {"num_hidden_layers": 4, "full_attention_interval": 3, "linear_num_key_heads": 2}
QWEN35 |= {"linear_num_value_heads": 6, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
GEMMA = USUAL | {"sliding_window": 11, "query_pre_attn_scalar": 32}
GEMMA3 = GEMMA | {"num_hidden_layers": 4, "sliding_window_pattern": 3}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA4 = USUAL | {"sliding_window": 11, "global_head_dim": 48, "final_logit_softcapping": 3.0}
GEMMA4_SMALL = GEMMA4 | {"num_hidden_layers": 5, "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL]}
GEMMA4_SMALL |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 32}
GEMMA4_SMALL |= {"vocab_size_per_layer_input": tiny.VOCABULARY}
GEMMA4_MOE = GEMMA4 | {"layer_types": [SLIDING, FULL], "hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
GEMMA4_MOE |= {"num_global_key_value_heads": 1, "enable_moe_block": True, "num_experts": 7, "top_k_experts": 3}
GEMMA4_MOE |= {"moe_intermediate_size": 64}
MULTIPLIERS = {"attention_multiplier": 0.4, "embedding_multiplier": 5.0, "residual_multiplier": 0.3}
MULTIPLIERS |= {"logits_scaling": 1.5}
GRANITE = GROUPED | MULTIPLIERS | {"attention_bias": True, "mlp_bias": True}
GRANITE_MOE = GROUPED | MULTIPLIERS | {"num_local_experts": 5, "num_experts_per_tok": 3}
GRANITE4 = GROUPED | MULTIPLIERS | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope"}
GRANITE4 |= {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 128, "mamba_n_heads": 4}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
PATCHES = {"patch_size": 2, "mm_embed_dim": 16, "mm_posemb_size": 4, "output_proj_dims": 16}

# By name: the class, and config.json in its old spelling, with as much as possible left to the defaults.
MODELS: dict[str, tuple[str, Config]] = {
    "llama3": ("LlamaForCausalLM", USUAL | {"rope_scaling": tiny.LLAMA3_ROPE}),
    "mistral": ("MistralForCausalLM", USUAL),
    "mixtral": ("MixtralForCausalLM", MIXTRAL),
    "mixtral-stacked": ("MixtralForCausalLM", MIXTRAL | {"num_hidden_layers": 1}),
    "granite": ("GraniteForCausalLM", GRANITE),
    "granite-moe": ("GraniteMoeForCausalLM", GRANITE_MOE | {"tie_word_embeddings": True}),
    "granite-moe-stacked": ("GraniteMoeForCausalLM", GRANITE_MOE | {"num_hidden_layers": 1, "attention_bias": True}),
    "granite4": ("GraniteMoeHybridForCausalLM", GRANITE4),
    "olmo2": ("Olmo2ForCausalLM", GROUPED),
    "idefics3-vision": ("Idefics3ForConditionalGeneration", {"text_config": USUAL, "vision_config": TOWER}),
    "smolvlm-vision": (
        "SmolVLMForConditionalGeneration",
        {"text_config": GROUPED | {"model_type": "llama", "num_hidden_layers": 1}, "vision_config": TOWER},
    ),
    "smollm3": ("SmolLM3ForCausalLM", GROUPED | {"num_hidden_layers": 5}),
    "phi3": ("Phi3ForCausalLM", GROUPED),
    "phi4-short": ("Phi3ForCausalLM", PHI4 | {"original_max_position_embeddings": 320}),
    "phi4-long": ("Phi3ForCausalLM", PHI4 | {"original_max_position_embeddings": 32}),
    "qwen2": ("Qwen2ForCausalLM", GROUPED),
    "qwen2-yarn": ("Qwen2ForCausalLM", GROUPED | {"rope_scaling": YARN, "tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", USUAL),
    "qwen3-moe": ("Qwen3MoeForCausalLM", QWEN3_MOE),
    "qwen35": ("Qwen3_5ForCausalLM", QWEN35),
    "qwen35-mtp-vision": (
        "Qwen3_5ForConditionalGeneration",
        {"text_config": QWEN35, "vision_config": TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 96}},
    ),
    "qwen35-moe-stacked": ("Qwen3_5MoeForCausalLM", QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 128}),
    "gemma2": ("Gemma2ForCausalLM", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("Gemma3ForCausalLM", GEMMA3),
    "gemma3-vision": (
        "Gemma3ForConditionalGeneration",
        {"text_config": GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}, "vision_config": TOWER},
    ),
    "gemma4": ("Gemma4ForCausalLM", GEMMA4_SMALL),
    "gemma4-moe-vision": ("Gemma4ForConditionalGeneration", {"text_config": GEMMA4_MOE, "vision_config": TOWER}),
    "gemma4-unified": (
        "Gemma4UnifiedForConditionalGeneration",
        {"text_config": GEMMA4 | {"layer_types": [SLIDING, FULL], "attention_k_eq_v": True}, "vision_config": PATCHES},
    ),
    "gpt-oss": ("GptOssForCausalLM", MIXTRAL | {"sliding_window": 11, "rope_scaling": YARN | {"truncate": True}}),
    "bert": ("BertModel", SPANNING | {"hidden_act": "gelu_new", "type_vocab_size": 3}),
}


def with_draft_head(shapes: Shapes) -> Shapes:
    """transformers has no such head, and ignores these tensors of the released checkpoints."""
    layer = "model.language_model.layers.2."
    draft = {name.replace(layer, "mtp.layers.0."): shape for name, shape in shapes.items() if name.startswith(layer)}
    norms = {f"mtp.{name}.weight": (96,) for name in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]}
    return shapes | draft | norms | {"mtp.fc.weight": (96, 192)}


def by_pattern(shapes: Shapes) -> list[list[Any]]:
    """For each tensor: its name with # for the layer's number, its shape, and the layers that have it."""
    layers: dict[tuple[str, tuple[int, ...]], list[int]] = defaultdict(list)
    for name, shape in sorted(shapes.items()):
        layers[re.sub(r"\.\d+\.", ".#.", name, count=1), shape] += map(int, re.findall(r"\.(\d+)\.", name)[:1])
    return [[pattern, shape, *numbers] for (pattern, shape), numbers in layers.items()]


def outputs(model: Any) -> Any:
    tokens = torch.tensor([families.TOKENS])
    if model.can_generate():
        return model(tokens).logits[0].numpy()
    return np.array([model(tokens[:, :end]).last_hidden_state[0].mean(0) for end in range(1, tokens.shape[1] + 1, 8)])


def make_record(name: str, work: Path) -> Config:
    class_name, settings = MODELS[name]
    kind = getattr(transformers, class_name)
    config = {"architectures": [class_name], "model_type": kind.config_class.model_type} | settings
    blank = kind(kind.config_class.from_dict(json.loads(json.dumps(config))))
    blank.save_pretrained(work / "blank", save_original_format="stacked" not in name)
    shapes = {tensor: values.shape for tensor, values in load_file(work / "blank/model.safetensors").items()}
    shapes = with_draft_head(shapes) if "mtp" in name else shapes

    folder = tiny.Checkpoint(config, families.weights(shapes, config["model_type"])).save(work / "filled")
    model, loading = kind.from_pretrained(folder, attn_implementation="eager", output_loading_info=True)
    assert not loading["missing_keys"], loading
    with torch.no_grad():
        digest = families.digest(outputs(model)).astype(float).round(5)
    saved = json.loads((work / "blank/config.json").read_text())
    return {"config": config, "saved_config": saved, "tensors": by_pattern(shapes), "digest": digest.ravel().tolist()}


def main() -> None:
    transformers.logging.disable_progress_bar()
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as work:
            lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in make_record(name, Path(work)).items()]
        (families.FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

"""PEFT adapters of random factors, and the checkpoints that they give when merged."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from support import stored

PREFIX = "base_model.model."
LINEAR = r"(_proj\w*|\.c_\w+|\.w\d|\.query|\.dense)$"


class Adapter:
    """Random factors for the modules that match `targets`, and in `merged` the checkpoint that they give."""

    def __init__(self, base, targets=LINEAR, seed=1, **settings):
        self.config = {"peft_type": "LORA", "r": 4, "lora_alpha": 6} | settings
        self.tensors, self.random = {}, np.random.default_rng(seed)
        self.merged = replace(base, config=dict(base.config), tensors=dict(base.tensors))
        for name in base.tensors:
            if name.endswith(".weight") and re.search(targets, module := name.removesuffix(".weight")):
                self.adapt(module)

    def noise(self, *shape):
        return self.random.standard_normal(shape, np.float32) / 8

    def setting(self, module, patterns, usual):
        chosen = (v for k, v in self.config.get(patterns, {}).items() if re.fullmatch(rf"(.*\.)?({k})", module))
        return next(chosen, self.config[usual])

    def adapt(self, module):
        rank, alpha = self.setting(module, "rank_pattern", "r"), self.setting(module, "alpha_pattern", "lora_alpha")
        scale = alpha / (rank**0.5 if self.config.get("use_rslora") else rank)
        is_table = module.endswith(("embed_tokens", "wte"))
        turn = np.transpose if is_table or ".c_" in module else np.asarray
        weight = turn(np.float64(self.merged.tensors[f"{module}.weight"]))
        a, b = self.noise(rank, weight.shape[1]), self.noise(len(weight), rank)
        parts = {"lora_embedding_A": a, "lora_embedding_B": b} if is_table else {"lora_A.weight": a, "lora_B.weight": b}
        weight = weight + scale * np.float64(b) @ a
        if self.config.get("use_dora"):
            parts["lora_magnitude_vector"] = lengths = 1 + self.noise(len(weight))
            weight *= (lengths / np.linalg.norm(weight, axis=1))[:, None]
        if self.config.get("lora_bias"):
            parts["lora_B.bias"] = bias = self.noise(len(weight))
            self.merged.tensors[f"{module}.bias"] = self.merged.tensors[f"{module}.bias"] + scale * bias
        self.merged.tensors[f"{module}.weight"] = np.ascontiguousarray(turn(weight), np.float32)
        self.tensors |= {f"{PREFIX}{module}.{part}": values for part, values in parts.items()}

    def adapt_experts(self, stacks, turned):
        """As PEFT's target_parameters do. With `turned`, the inputs of A are the stored rows."""
        self.config["target_parameters"] = [f"experts.{stack}" for stack in stacks]
        for name, weight in self.merged.tensors.items():
            module, _, stack = name.rpartition(".")
            if stack in stacks:
                experts, outputs, inputs = weight.swapaxes(1, 2).shape if turned else weight.shape
                rank = self.setting(name, "rank_pattern", "r")
                a, b = self.noise(experts, rank, inputs), self.noise(outputs, rank, experts)
                delta = np.einsum("ore,eri->eio" if turned else "ore,eri->eoi", b, a)
                self.merged.tensors[name] = np.ascontiguousarray(weight + self.config["lora_alpha"] / rank * delta)
                wrapper = PREFIX + module + ".base_layer" * (stack != stacks[-1])
                self.tensors[f"{wrapper}.lora_A.weight"] = a.reshape(-1, inputs)
                self.tensors[f"{wrapper}.lora_B.weight"] = b.reshape(outputs, -1)
        return self

    def train_whole(self, name, *shape):
        self.tensors[PREFIX + name] = self.merged.tensors[name] = self.noise(*shape)
        return self

    def save(self, name="adapter"):
        Path(name).mkdir()
        Path(name, "adapter_config.json").write_text(json.dumps(self.config))
        stored.save_file(self.tensors, f"{name}/adapter_model.safetensors")
        return name

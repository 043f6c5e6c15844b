"""Tiny models and short texts, under the names that the manual and --help use."""

import json
import shutil
from pathlib import Path

from support import families, rerankers, stored, tiny, towers
from support.chat import CHATML
from support.hub_server import Hub, refused
from support.manual import FENCE
from support.programs import ROOT, run
from support.vocabularies import ids_of, wordpiece_json

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
QUANTIZED = {"q8": "Q8_0", "q4": "Q4_0", "q2": "Q2_K", "f16": "F16", "bf16": "BF16", "Q8_0": "Q8_0", "Q4_K_M": "Q4_K_M"}
# The folders that stand for repositories on the Hub.
REPOSITORIES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "SmolLM2-135M-Instruct",
    "ibm-granite/granite-4.0-350m": "whole-blocks",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "many-tokens",
    "sentence-transformers/all-MiniLM-L6-v2": "embedder",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "reranker",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "SmolVLM-256M-Instruct",
    "ORG/NAME-GGUF": "published",
}


def _save_llama(name, seed=0, writes_ascii=False, **settings):
    checkpoint = tiny.llama(seed, **SIZES | {"num_hidden_layers": 1} | settings)
    checkpoint.tokenizer_config["chat_template"] = CHATML
    checkpoint.tensors["lm_head.weight"] /= 4  # So that rounding costs as little KLD as in a real model.
    for token, row in checkpoint.tokenizer["model"]["vocab"].items():
        if writes_ascii and not token.isascii():
            checkpoint.tensors["lm_head.weight"][row] /= 100
    return stored.save(stored.in_bf16(checkpoint), name)


def _save_embedder(name):
    checkpoint = families.checkpoint("bert", bos_token_id=None, eos_token_id=None)
    checkpoint.tokenizer, checkpoint.tokenizer_config = wordpiece_json(), {}
    checkpoint.config["vocab_size"] = rows = len(ids_of(checkpoint.tokenizer))
    checkpoint.tensors |= families.weights({"embeddings.word_embeddings.weight": (rows, 96)}, "bert")
    return checkpoint.save(name)


def _save_vision_model(name):
    checkpoint = towers.checkpoint("idefics3")
    checkpoint.tokenizer_config["chat_template"] = CHATML
    checkpoint.save(name)


def _save_adapter(name):
    Path(name).mkdir()
    Path(name, "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 2}')
    module, width = "base_model.model.model.layers.0.self_attn.q_proj", SIZES["hidden_size"]
    factors = families.weights({f"{module}.lora_A.weight": (2, width), f"{module}.lora_B.weight": (width, 2)}, "llama")
    stored.save_file(factors, f"{name}/adapter_model.safetensors")


def _write_texts():
    text = tiny.TEXT.read_text()
    Path("wiki.test.raw").write_text(text[:5000])
    Path("lines.txt").write_text("What is a river?\nName three colours.\n")
    Path("template.jinja").write_text(CHATML)
    Path("request.json").write_text(dict(FENCE.findall((ROOT / "docs/run.md").read_text()))["json"])
    chats = [{"prompt": "Go on.", "completion": text[at : at + 700]} for at in range(0, 2800, 700)]
    Path("chats.jsonl").write_text("".join(json.dumps(record) + "\n" for record in chats))
    for name in ("sample.txt", "text.txt"):
        Path(name).write_text(text[:1400])


def write_files():
    """Into the working folder."""
    _write_texts()
    rerankers.bert().save("reranker")
    _save_vision_model("SmolVLM-256M-Instruct")
    towers.picture(40, 30, "photo.jpg")
    _save_adapter("my-adapter")
    _save_llama("whole-blocks", hidden_size=256, intermediate_size=256, head_dim=256)  # For K-quants.
    # The benchmark's prompt has ids up to 1511, and llama-server fails on a reply that is not UTF-8.
    _save_llama("many-tokens", writes_ascii=True, vocab_size=1536)
    run("convert", _save_embedder("embedder"), "-o", "embedder.gguf")
    run("convert", _save_llama("my-model"), "-o", "my-model.gguf")
    run("quantize", _save_llama("SmolLM2-135M-Instruct"), "their-Q4_K_M.gguf", "Q4_K_M")
    run("convert", _save_llama("another", seed=1, num_hidden_layers=4), "-o", "bad.gguf")
    run("convert", _save_llama("model", num_hidden_layers=4), "-o", "model.gguf", "--set", "general.url=none")
    for name, mix in QUANTIZED.items():
        run("quantize", "model.gguf", f"{name}.gguf", mix)
    run("edit", "model.gguf", "--split-max-size", "70K")
    run("imatrix", "model.gguf", "-f", "sample.txt", "-o", "imatrix.gguf")
    run("imatrix", "--in-file", "imatrix.gguf", "--output-format", "dat", "-o", "code.dat")
    Path("hashes.txt").write_text(run("inspect", "model.gguf", "--hash").stdout)
    Path("published").mkdir()
    for original, copies in {
        "model.gguf": ["copy.gguf", "good.gguf"],
        "my-model.gguf": ["small.gguf"],
        "imatrix.gguf": ["prose.gguf"],
        "Q4_K_M.gguf": ["published/model-Q4_K_M.gguf"],
    }.items():
        for copy in copies:
            shutil.copy(original, copy)


def serve(folder):
    """One server for all the repositories, from the files that write_files() left in `folder`."""
    front, hubs = Hub({}), []
    for repository, name in REPOSITORIES.items():
        hubs.append(Hub({path.name: path.read_bytes() for path in (folder / name).iterdir()}, repository=repository))
        hubs[-1].stop()
        hubs[-1].url = front.url

    def answer(request, _):
        known = (hub.answer(request) for hub in hubs if f"/{hub.repository}/" in f"{request.path}/")
        return next(known, refused(401, "RepoNotFound"))

    front.tamper = answer
    return front

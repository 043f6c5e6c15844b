"""A released checkpoint of some families, as it is on the Hub and with no flag. GGUFKIT_THOROUGH=1 adds those of a
billion parameters. pytest -s shows the figures."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from support import chat, tiny
from support.logits import cut, dumped, llama_perplexity, losses, predictions
from support.programs import report, run

pytestmark = pytest.mark.real

SMALL = ["HuggingFaceTB/SmolVLM-256M-Instruct", "ibm-granite/granite-4.0-350m"]
LARGE = ["ibm-granite/granite-3.1-1b-a400m-instruct", "allenai/OLMo-2-0425-1B-Instruct"]
LENGTH = 64


@pytest.fixture(scope="module", params=SMALL + LARGE * bool(os.environ.get("GGUFKIT_THOROUGH")))
def released(request):
    return snapshot_download(request.param, ignore_patterns=["onnx/*"])


@pytest.fixture(scope="module")
def tokenizer(released):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(released)


@pytest.fixture
def text():
    Path("text.txt").write_text(tiny.TEXT.read_text("utf-8")[:4000], "utf-8")
    yield Path("text.txt")
    for model in Path().glob("*.gguf"):
        model.unlink()


def by_transformers(folder, tokens):
    """With the class that saved the model, which may have a tower."""
    import torch
    import transformers

    kind = getattr(transformers, json.loads(Path(folder, "config.json").read_text())["architectures"][0])
    with torch.no_grad():
        return kind.from_pretrained(folder, dtype=torch.float32)(torch.tensor(tokens)[None]).logits[0].numpy()


def test_logits_and_perplexity_are_those_of_transformers_and_llama_cpp(released, tokenizer, text):
    chunks = cut(tokenizer.encode(text.read_text("utf-8")), LENGTH, 1)
    expected = by_transformers(released, chunks[0])
    error = np.abs(dumped(released, chunks[0]) - expected).max()
    truth = np.exp(losses(predictions([expected]), chunks).mean())
    run("convert", released, "-o", "model.gguf", "--outtype", "f32")
    ours = report("perplexity", "model.gguf", "-f", text, "-c", LENGTH, "--chunks", 1)["perplexity"]
    theirs, _ = llama_perplexity("model.gguf", text, LENGTH, 1)
    print(f"logits within {error:.1e}; perplexity: transformers {truth:.4f}, ours {ours:.4f}, llama.cpp {theirs:.4f}")
    assert error < 1e-3
    assert [ours, theirs] == pytest.approx([truth, truth], rel=1e-3)


def test_a_calibrated_file_passes_verify_and_check(released, text):
    calibration = ["--calibrate", "--chunks", 1, "-c", 2 * LENGTH]
    found = report("quantize", released, "out.gguf", "Q8_0", *calibration, "--verify-chunks", 1)
    print(f"Q8_0: KLD {found['kld_mean']:.6f}")
    assert found["kld_mean"] < 0.01
    assert "no faults" in run("inspect", "out.gguf", "--check").stdout


def test_the_chat_template_gives_the_prompts_of_transformers(released, tokenizer):
    for name in ["one turn", "system", "turns", "finished", "tools offered"]:
        request = {"add_generation_prompt": True} | chat.REQUESTS[name]
        Path("request.json").write_text(json.dumps(request))
        ours = run("run", released, "--messages", "request.json", "--show-prompt").stdout
        assert ours == tokenizer.apply_chat_template(request.pop("messages"), **request, tokenize=False), name

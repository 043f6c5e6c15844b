"""A draft changes no bit of a reply."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

from support import families, tiny
from support.decoding import TEMPLATE, content, decode, endless
from support.models import converted, quantized
from support.programs import refusal, run

PROMPT = families.TOKENS * 3
EAGER = ["--draft-p-min", 0]  # A random model is never sure of anything.


def pair(name, mix):
    """A quantized model, and a coarser copy that is right some of the time."""
    folder = endless(tiny.llama() if name == "llama" else families.checkpoint(name)).save()
    return quantized(folder, mix), quantized(folder, "Q4_1", "--pure", name="draft.gguf")


@pytest.mark.parametrize(
    ("name", "mix", "options"),
    [
        ("llama", "Q4_K_M", []),
        ("llama", "Q4_0", ["--temp", 0.2, "--repeat-penalty", 1.1, "--seed", 3]),
        ("llama", "IQ4_XS", ["--cache-type", "q8_0"]),
        ("llama", "BF16", ["--draft-max", 31]),
        ("gemma4", "Q8_0", []),
        ("gpt-oss", "Q8_0", ["--draft-max", 1]),
        ("phi4-long", "Q5_0", ["--exact"]),
        ("qwen35-moe-stacked", "Q8_0", []),
    ],
)
def test_the_reply_is_unchanged(name, mix, options):
    model, draft = pair(name, mix)
    reply = decode(model, [PROMPT], 130, *options, "--draft", draft, *EAGER)
    assert content(reply) == content(decode(model, [PROMPT], 130, *options))
    counts = reply["draft"]
    assert 0 < counts["accepted"] < counts["guessed"]
    assert counts["accepted"] + counts["passes"] == len(reply["top_probs"]) - 1
    assert counts["acceptance_rate"] == counts["accepted"] / counts["guessed"]


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35"])
def test_the_reply_is_unchanged_when_the_draft_paces_itself(name):
    model, draft = pair(name, "Q8_0")
    reply = decode(model, [PROMPT], 200, "--draft", draft)
    assert content(reply) == content(decode(model, [PROMPT], 200)) and reply["draft"]["guessed"]


@pytest.mark.parametrize("cpu", ["scalar", "avx2", "avx512"])
@pytest.mark.parametrize("name", ["gemma3", "qwen35"])
def test_a_model_always_guesses_itself(name, cpu):
    model, env = quantized(endless(families.checkpoint(name)).save(), "Q4_0"), {"GGUF_CPU": cpu}
    reply = decode(model, [PROMPT[:9]], 22, "--draft", model, *EAGER, env=env)
    assert reply["draft"] == {"guessed": 18, "accepted": 18, "acceptance_rate": 1, "passes": 3}
    assert content(reply) == content(decode(model, [PROMPT[:9]], 22, env=env))


def test_an_unsure_draft_guesses_once_a_pass():
    model = converted(endless(tiny.llama(**tiny.SMALL)))
    done = run("run", model, "--draft", model, "--draft-p-min", 0.4, "--tokens", 5, "-n", 21, "--temp", 0)
    assert "draft: 10 of 10 guesses accepted (100.0%), in 10 passes" in done.stderr


@pytest.mark.parametrize(
    "draft", [lambda: tiny.gpt2(n_positions=20), lambda: tiny.llama(vocab_size=640), lambda: tiny.llama(seed=1)]
)
@pytest.mark.parametrize("name", ["padded", "qwen35"])
def test_a_poor_draft_does_no_harm(name, draft):
    model = tiny.llama(**tiny.SMALL, vocab_size=700) if name == "padded" else families.checkpoint(name)
    model = endless(model).save()
    reply = decode(model, [PROMPT[:9]], 40, "--draft", draft().save("draft"), *EAGER)
    assert content(reply) == content(decode(model, [PROMPT[:9]], 40)) and reply["draft"]["guessed"]


@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen35"])
def test_a_chat_is_unchanged_and_keeps_its_cache(name):
    model, draft = pair(name, "Q8_0")
    Path("template").write_text(TEMPLATE)

    def turns(*options):
        line = ["--chat-template-file", "template", "-n", 90, "-r", "th", "--temp", 0, "--top-probs", 3, "--json"]
        output = run("run", model, *line, *options, input="A question of some length. " * 9 + "\nMore\nAgain\n").stdout
        return [(content(turn), turn["cached_tokens"]) for turn in map(json.loads, output.rstrip().split("\n"))]

    plain = turns()
    assert turns("--draft", draft, *EAGER) == plain
    for (before, _), (_, cached) in pairwise(plain):
        assert cached >= len(before["prompt_tokens"]) - 16 > 0


def test_refusals():
    checkpoint = tiny.llama(**tiny.SMALL)
    model = converted(checkpoint)
    other = converted(checkpoint, "--set", "tokenizer.ggml.tokens[400]=other", name="other")
    message = refusal("run", model, "-p", "a", "--draft", other)
    assert "other.gguf: its vocabulary is not the model's" in message and "id 400" in message
    assert "absent.gguf" in refusal("run", model, "-p", "a", "--draft", "absent.gguf")
    assert "take one prompt" in refusal("run", model, "-p", "a", "-p", "b", "--draft", model)
    assert "for generating text" in refusal("run", model, "-p", "a", "--embed", "--draft", model)

"""The profile counts what was computed, and its trace tells the same."""

import json
from collections import Counter
from pathlib import Path

import pytest

from support import families, tiny
from support.decoding import content, decode, endless
from support.models import converted
from support.programs import refusal, run

PROMPT = families.TOKENS[:10]


def test_operations_and_bytes_are_counted():
    model = converted(endless(tiny.llama()), "--outtype", "f16")
    reply = decode(model, [PROMPT], 4, "--profile")
    assert content(reply) == content(decode(model, [PROMPT], 4))
    assert list(reply["profile"]) == ["prompt", "generation"]
    layer = {"attn_qkv": 256 * 384, "attn_output": 256 * 256, "ffn_gate_up": 256 * 1024, "ffn_down": 512 * 256}
    for name, tokens, passes, pairs, keys in [("prompt", 10, 1, 55, 10), ("generation", 3, 3, 36, 36)]:
        stage = reply["profile"][name]
        counts = {kind: (cost["flops"], cost["bytes"]) for kind, cost in stage["operations"].items()}
        assert (stage["tokens"], stage["passes"]) == (tokens, passes)
        unread = tokens - passes  # The last block runs for one token of each pass.
        for kind, weights in layer.items():
            rows = 2 * tokens - (unread if kind.startswith("ffn") else 0)
            assert counts[kind] == (2 * weights * rows, 2 * 2 * weights * passes)
        assert counts["attention"] == (2 * 4 * 256 * pairs, 2 * 2 * 2 * 64 * keys)
        assert counts["head"] == (2 * 256 * tiny.VOCABULARY * passes,) * 2
        first, last = (cost["flops"] for cost in stage["layers"])
        assert first + last == stage["flops"] - counts["head"][0]
        assert first - last == 2 * (layer["ffn_gate_up"] + layer["ffn_down"]) * unread
        assert sum(cost["share"] for cost in stage["operations"].values()) == pytest.approx(1)
        for cost in (stage, *stage["layers"], *stage["operations"].values()):
            assert cost["gflop_per_second"] * 1e9 * cost["seconds"] == pytest.approx(cost["flops"])
            assert cost["gb_per_second"] * 1e9 * cost["seconds"] == pytest.approx(cost["bytes"])
    assert reply["profile"]["generation"]["seconds"] <= 3 / reply["tokens_per_second"] + 10 / reply["prompt_per_second"]


@pytest.mark.parametrize(
    ("name", "kinds"), [("qwen35-moe-stacked", {"delta_net", "router", "experts"}), ("gemma4", {"layer_input"})]
)
def test_the_trace_nests_and_agrees_with_the_sums(name, kinds):
    model = converted(endless(families.checkpoint(name)))
    profile = decode(model, [PROMPT], 12, "--draft", model, "--profile", "--trace", "trace.json")["profile"]
    events = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] != "M"]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)
    stack, spent = [], Counter()
    for event in events:
        if event["ph"] == "B":
            stack.append(event)
        else:
            spent[stack[0]["name"], stack[-1]["name"]] += (event["ts"] - stack.pop()["ts"]) / 1e6
    assert not stack and list(profile) == ["prompt", "generation", "draft_prompt", "draft_generation"]
    for stage, sums in profile.items():
        assert kinds <= set(sums["operations"])
        parts = sums["operations"] | {f"layer {i}": cost for i, cost in enumerate(sums["layers"])}
        for part in parts.keys() - {"sampling"}:
            assert spent[stage, part] == pytest.approx(parts[part]["seconds"], abs=1e-8)


def test_the_tables_follow_the_reply_and_a_trace_replaces_nothing():
    line = ["run", converted(endless(tiny.llama(**tiny.SMALL))), "-p", "Hello", "-n", 3, "--temp", 0]
    plain, printed = run(*line, "--trace", "trace.json").stdout, run(*line, "--profile").stdout
    assert printed.startswith(plain + "\nprompt: ")
    assert all(words in printed for words in ("generation: 2 tokens in 2 passes", "GFLOP/s", "ffn_down", "layer 1"))
    assert "--force" in refusal(*line, "--trace", "trace.json")
    assert "no token" in refusal(*line[:2], "--tokens", 600, "--trace", "other.json")

"""A reply is gguf-run's, whatever else runs beside it and whatever the cache holds."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from support import families, tiny
from support.chat import message
from support.decoding import decode, endless
from support.logits import by_transformers, dumped
from support.models import converted, quantized
from support.programs import report
from support.server import CHAT, COMPLETIONS, ENDLESS, LONG_CONTEXT, Server, asking, talking, text_of, wait_until

IDS = np.random.default_rng(2).integers(3, tiny.VOCABULARY, 1000).tolist()
# They share prefixes that end before, at and after a page, a chunk of a scan, and a piece.
PROMPTS = [
    IDS[:200],
    IDS[:200],
    IDS[:64],
    IDS[:150] + IDS[300:340],
    IDS[:1],
    IDS[:235],
    IDS[:33] + IDS[500:600],
    IDS[700:720],
]
# Attention, windows, LongRoPE, experts, and each kind of recurrent state.
KINDS = ["llama3", "gemma3", "phi4-long", "gpt-oss", "qwen35", "granite4-hybrid", "lfm2"]


def completing(prompt, **settings):
    return {"prompt": prompt, "temperature": 0, "max_tokens": 8, "logprobs": 0} | settings


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def log_softmax(logits):
    rows = logits.astype(np.float64)
    return rows - np.log(np.exp(rows).sum(1, keepdims=True))


@pytest.mark.parametrize("name", KINDS)
def test_eight_requests_at_once_each_get_the_bits_of_gguf_run(name):
    model = converted(endless(families.checkpoint(name)), "--outtype", "q8_0", "--allow-inexact")
    wanted = [decode(model, [prompt], 8) for prompt in PROMPTS]
    with Server(model) as server:
        for _ in range(2):
            for choice, reply in zip(at_once(server.choice, list(map(completing, PROMPTS))), wanted, strict=True):
                logprobs = np.float32(np.log([step["probability"] for step in reply["top_probs"]]))
                assert choice["text"] == reply["text"]
                np.testing.assert_array_equal(np.float32(choice["logprobs"]["token_logprobs"]), logprobs)
        assert server.metric("cached_tokens_total") > 300


@pytest.mark.parametrize("name", ["llama3", "gemma3", "granite4-hybrid"])
def test_the_logprobs_of_prompts(name):
    """As a harness asks for them: many endings of one context."""
    model = converted(families.checkpoint(name), "--allow-inexact")
    prompts = [IDS[:130] + IDS[first : first + 5] for first in (200, 300, 400)] + [IDS[:130], IDS[:1]]
    with Server(model, "--exact") as server:
        server.choice(completing(prompts[0]))  # Its prefix has no logprobs, so it is of no use.
        found = server.call(COMPLETIONS, completing(prompts, echo=True, logprobs=1, max_tokens=1))
        assert name == "gemma3" or found["usage"]["prompt_tokens_details"]["cached_tokens"] >= 3 * 96
    for prompt, choice in zip(prompts, found["choices"], strict=True):
        wanted, logprobs = log_softmax(dumped(model, prompt, "--exact")), choice["logprobs"]
        assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
        np.testing.assert_allclose(
            logprobs["token_logprobs"][1:-1], wanted[range(len(prompt) - 1), prompt[1:]], atol=1e-4
        )
        np.testing.assert_allclose(
            [max(top.values()) for top in logprobs["top_logprobs"][1:]], wanted.max(1), atol=1e-4
        )


@pytest.mark.real
def test_a_released_model_gives_the_log_likelihoods_of_transformers(smollm):
    with Server(smollm) as server:
        tokens = server.call("/tokenize", {"content": "The capital of Norway is Oslo, on a fjord."})["tokens"]
        logprobs = server.choice(completing(tokens, echo=True, max_tokens=0))["logprobs"]["token_logprobs"]
    wanted = log_softmax(next(by_transformers(smollm, [tokens])))
    np.testing.assert_allclose(logprobs[1:], wanted[range(len(tokens) - 1), tokens[1:]], atol=0.01)


def test_a_stop_token_follows_an_echoed_prompt_and_offsets_count_characters():
    with Server(tiny.always_predicting({2: 9}).save()) as server:
        found = server.call(COMPLETIONS, completing("Grüß 🙂<|im_start|> so", echo=True, max_tokens=1))
    (choice,) = found["choices"]
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    assert (tokens[-1], choice["finish_reason"], found["usage"]["completion_tokens"]) == ("<|im_end|>", "stop", 1)
    assert "bytes:\\xf0" in tokens and offsets[-1] == len(choice["text"]) == 21
    for token, offset in zip(tokens[:-1], offsets, strict=False):
        assert token.startswith("bytes:") or choice["text"].startswith(token, offset)


def test_each_request_has_its_own_sampling():
    model = talking().save()
    cases = [
        ({"temperature": 1.5, "seed": 7}, ["--temp", 1.5, "-s", 7]),
        ({"temperature": 1, "top_k": 5, "seed": 1}, ["--temp", 1, "--top-k", 5, "-s", 1]),
        ({"temperature": 1, "top_p": 0.3, "min_p": 0.2, "seed": 0}, ["--temp", 1, "--top-p", 0.3, "--min-p", 0.2]),
        ({"presence_penalty": -2, "frequency_penalty": 0.5}, ["--presence-penalty", -2, "--frequency-penalty", 0.5]),
        ({"repeat_penalty": 0.5, "repeat_last_n": 9}, ["--repeat-penalty", 0.5, "--repeat-last-n", 9]),
        ({"temperature": None, "seed": 4}, ["--temp", 0.8, "-s", 4]),
    ]
    with Server(model) as server:
        found = at_once(server.choice, [asking("Hello", **settings) for settings, _ in cases])
        several = server.call(CHAT, asking("Hello", temperature=1.5, seed=5, n=20))["choices"]
        unseeded = {text_of(server.choice(asking("Hello", temperature=2))) for _ in range(3)}
        biased = server.choice(completing("Hello", logit_bias={"68": 100}))
    wanted = [
        report("run", model, "--chat", "-p", "Hello", "-n", 12, "--temp", 0, *flags)["text"] for _, flags in cases
    ]
    assert list(map(text_of, found)) == wanted and len(set(wanted)) == len(cases)
    assert text_of(several[2]) == wanted[0] and [choice["index"] for choice in several] == list(range(20))
    assert len(unseeded) == 3 and biased["text"] == "b" * 8


def test_stop_strings_and_the_end_of_the_context():
    with Server(tiny.reciting(*(bytes([byte]) for byte in "aé;bc".encode())), "-c", 40) as server:
        for stop, text in [(None, "aé;bc"), (";b", "aé"), (["x", ";c", "é"], "a"), (["", "cd"], "aé;bc")]:
            request = completing([5], stop=stop, max_tokens=30)
            assert (server.choice(request)["text"], server.choice(request)["finish_reason"]) == (text, "stop")
            assert "".join(text_of(event["choices"][0]) for event in server.stream(request)) == text
        full = server.call(COMPLETIONS, completing([5] * 39, max_tokens=30))
        assert (full["usage"]["total_tokens"], full["choices"][0]["finish_reason"]) == (40, "length")
        assert server.refusal(400, COMPLETIONS, completing([5] * 40))["code"] == "context_length_exceeded"


@pytest.mark.parametrize("name", ["llama3", "gemma3", "qwen35"])
def test_a_chat_that_goes_on_reuses_its_prefix(name):
    checkpoint = endless(families.checkpoint(name))
    checkpoint.tokenizer_config["chat_template"] = talking().tokenizer_config["chat_template"]
    request = asking(tiny.TEXT.read_text()[:300])
    with Server(checkpoint.save(), "-c", 1024) as server:
        first = server.call(CHAT, request)
        server.choice(asking("Something else"))
        request["messages"] += [first["choices"][0]["message"], message("user", "And?")]
        second = server.call(CHAT, request)
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] > first["usage"]["prompt_tokens"] - 48
    with Server("model", "-c", 1024) as server:
        assert server.choice(request) == second["choices"][0]


def test_a_long_prompt_holds_up_neither_replies_nor_short_prompts_and_is_dropped_with_its_client():
    length = 500_000
    with Server(talking().save(), *LONG_CONTEXT) as server:
        with closing(server.begin(COMPLETIONS, completing([7] * length))):
            wait_until(lambda: server.metric("prompt_tokens_total"))
            assert server.choice(asking("Hello"))["finish_reason"] == "length"
            assert server.metric("requests_active") == 1
        wait_until(lambda: not server.metric("requests_active"))
        assert server.metric("prompt_tokens_total") < length


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_goes_away_frees_its_place(streams):
    with Server(talking().save(), *LONG_CONTEXT, "--parallel", 1) as server:
        running = server.begin(COMPLETIONS, ENDLESS | {"stream": streams})
        wait_until(lambda: server.metric("replies_running"))
        with closing(server.begin(COMPLETIONS, ENDLESS | {"stream": streams})):
            wait_until(lambda: server.metric("replies_waiting"))
        wait_until(lambda: not server.metric("replies_waiting"))
        running.close()
        assert text_of(server.choice(asking("Hello")))
        wait_until(lambda: server.log().count(" 499 ") == 2)


def test_a_request_that_fails_leaves_the_others_alone():
    """One token's values overflow the cache."""
    checkpoint = talking(num_hidden_layers=1)
    embedding = checkpoint.tensors["model.embed_tokens.weight"]
    embedding[:, 0], embedding[9, 0] = 0, 1
    checkpoint.tensors["model.layers.0.self_attn.v_proj.weight"][:, 0] = 1e6
    with Server(checkpoint.save()) as server:
        good = completing([7, 8], max_tokens=200, logit_bias={"9": -100})
        alone = server.choice(good)
        found = at_once(lambda request: server.fetch(COMPLETIONS, request), [good, completing([7, 9])] * 4)
        assert [response.status for response in found] == [200, 500] * 4 and server.choice(good) == alone
        late = server.fetch(COMPLETIONS, completing([7], logit_bias={"9": 100}, stream=True))
        assert late.status == 200 and b"NaN" in late.body.split(b"\n\n")[-2] and b"[DONE]" not in late.body


def test_a_comparison_gives_the_kld_at_each_token():
    source = converted(talking())
    path, request = quantized(source, "Q4_0"), completing(IDS[:140], model="out", temperature=1, seed=2, n=3)
    with Server(path, source, "--exact", "--parallel", 2) as server:
        both_ways = [request | {"compare_with": "model"}, request | {"model": "model", "compare_with": "out"}]
        compared = at_once(lambda body: server.call(COMPLETIONS, body)["choices"][1], both_ways * 3)[0]
        alone = server.call(COMPLETIONS, request)["choices"][1]
        parts = [event["choices"][0] for event in server.stream(both_ways[0] | {"n": 1, "seed": 3})]
        assert server.refusal(400, COMPLETIONS, request | {"compare_with": "out"})["param"] == "compare_with"
    entries = compared.pop("comparison")
    assert compared == alone and [entry for part in parts[:-1] for entry in part["comparison"]] == entries
    tokens = decode(path, [IDS[:140]], 8, "--exact", "--temp", 1, "-s", 3)["tokens"]
    ours, theirs = (log_softmax(dumped(model, IDS[:140] + tokens, "--exact"))[139:-1] for model in (path, source))
    wanted = {
        "kld": (np.exp(theirs) * (theirs - ours)).sum(1),
        "reverse_kld": (np.exp(ours) * (ours - theirs)).sum(1),
        "logprob": ours[range(8), tokens],
        "other_logprob": theirs[range(8), tokens],
    }
    for name, values in wanted.items():
        np.testing.assert_allclose([entry[name] for entry in entries], values, rtol=1e-3)
    np.testing.assert_allclose([entry["other_top"]["logprob"] for entry in entries], theirs.max(1), rtol=1e-3)

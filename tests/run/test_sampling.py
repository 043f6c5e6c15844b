"""How gguf-run chooses tokens, and where a reply ends."""

import json
from collections import Counter

import numpy as np
import pytest
from pytest import approx
from tokenizers import Tokenizer

from support import families, tiny
from support.logits import dumped, listed
from support.models import converted
from support.programs import refusal, report, run
from support.tiny import always_predicting, reciting

LOGITS = {3: 1.0, 77: 0.0, 300: 0.5, tiny.VOCABULARY - 1: -0.5, 9: -1.5, 10: -3.0}
PROMPT = [5, 40, 41, 40, 300]
CHI_SQUARED = [0, 10.8, 13.8, 16.3, 18.5, 20.5]  # By degrees of freedom, at p = 0.001.


def reply(model, *options, count=40):
    return report("run", model, "--tokens", listed(PROMPT), "-n", count, "-t", 1, *options)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


def letters(text):
    return [bytes([byte]) for byte in text.encode()]


@pytest.mark.parametrize(
    ("temperature", "options", "kept"),
    [
        (0.5, [], 6),
        (2, [], 6),
        (1, ["--top-k", 3], 3),
        (3, ["--top-p", 0.7], 3),  # The cuts come before the temperature.
        (1, ["--top-p", 0.69], 2),
        (3, ["--min-p", 0.2], 4),
        (1, ["--top-k", 3, "--top-p", 0.8], 2),  # Top-p shares out what top-k has left.
        (1, ["--top-k", 9999, "--top-p", 0.99, "--min-p", 0.3], 3),
    ],
)
def test_frequencies_follow_the_chain(temperature, options, kept):
    draws, allowed = 2000, sorted(LOGITS, key=LOGITS.get, reverse=True)[:kept]
    tokens = reply(always_predicting(LOGITS).save(), "--temp", temperature, *options, count=draws)["tokens"]
    expected = draws * np.exp(log_softmax(np.array([LOGITS[token] for token in allowed]) / temperature))
    counts = np.array([tokens.count(token) for token in allowed])
    assert counts.sum() == draws
    assert ((counts - expected) ** 2 / expected).sum() < CHI_SQUARED[kept - 1]


def test_top_p_reaches_far_into_a_flat_distribution():
    logits = {token: -token / 1000 for token in range(3, 403)}
    kept = int((np.exp(log_softmax(np.array(list(logits.values())))).cumsum() < 0.3).sum()) + 1
    tokens = reply(always_predicting(logits).save(), "--temp", 1, "--top-p", 0.3, count=2000)["tokens"]
    assert set(tokens) == set(range(3, 3 + kept)) and kept > 100


@pytest.mark.parametrize(
    ("repeat", "presence", "frequency", "window"),
    [(2.3, 0, 0, 64), (1, 1.2, 0, 2), (1, 0, 0.37, -1), (1.7, 0.21, 0.13, 5)],
)
def test_penalties(repeat, presence, frequency, window):
    history = list(PROMPT)
    for _ in range(80):
        logits = dict(LOGITS)
        for token, times in Counter(history[-window:] if window > 0 else history).items():
            if token in logits:
                logits[token] *= 1 / repeat if logits[token] > 0 else repeat
                logits[token] -= presence + frequency * times
        history.append(max(logits, key=logits.get))
    options = ["--repeat-penalty", repeat, "--presence-penalty", presence, "--frequency-penalty", frequency]
    found = reply(always_predicting(LOGITS).save(), "--temp", 0, *options, "--repeat-last-n", window, count=80)
    assert found["tokens"] == history[len(PROMPT) :]


def test_the_seed_decides_the_reply():
    model = always_predicting(LOGITS).save()

    def tokens(*options):
        return reply(model, *options)["tokens"]

    assert tokens("--seed", 7) == tokens("-s", 7, "-t", 3) != tokens("--seed", 8)
    assert tokens() == tokens("--seed", 0, "--temp", 0.8)


@pytest.mark.parametrize(
    ("setting", "option", "value", "neutral"),
    [
        ("temperature", "--temp", 0, 0.8),
        ("top_k", "--top-k", 2, 0),
        ("top_p", "--top-p", 0.5, 1),
        ("min_p", "--min-p", 0.5, 0),
        ("repetition_penalty", "--repeat-penalty", 4, 1),
    ],
)
def test_defaults_come_from_the_model(setting, option, value, neutral):
    plain, own = always_predicting(LOGITS).save("plain"), always_predicting(LOGITS).save("own")
    (own / "generation_config.json").write_text(json.dumps({setting: value}))
    usual = reply(plain)["tokens"]
    assert reply(own)["tokens"] == reply(plain, option, value)["tokens"] != usual
    assert reply(own, option, neutral)["tokens"] == usual


def suppressing(*ids):
    folder = always_predicting(LOGITS).save()
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": ids}))
    return folder


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        (["--temp", 0], {77}),
        (["--temp", 1], {77, tiny.VOCABULARY - 1, 9, 10}),
        (["--temp", 1, "--top-k", 2], {77, tiny.VOCABULARY - 1}),
        (["--temp", 1, "--top-p", 0.6], {77, tiny.VOCABULARY - 1}),
        (["--beams", 3], {77}),
        (["--temp", 0, "--draft", "model"], {77}),
    ],
)
def test_suppressed_tokens_are_never_generated(options, tokens):
    run("convert", suppressing(3, 300), "-o", "model.gguf")
    for model in ("model", "model.gguf"):
        assert set(reply(model, *options, count=300)["tokens"]) == tokens


def test_suppressed_tokens_keep_their_odds():
    plain = always_predicting(LOGITS).save("plain")
    assert reply(suppressing(3), "--top-probs", 1)["top_probs"][0]["top"][0]["token"] == 3
    assert np.array_equal(dumped("model", PROMPT), dumped(plain, PROMPT))


def test_a_draft_guesses_no_suppressed_token():
    counts = reply(suppressing(3), "--temp", 0, "--draft", always_predicting(LOGITS).save("draft"))["draft"]
    assert counts["accepted"] == counts["guessed"] > 0


def test_a_senseless_default_is_passed_over_with_a_note():
    model = converted(always_predicting(LOGITS), "--set", "general.sampling.top_p=float:-1")
    done = run("run", model, "--tokens", listed(PROMPT), "-n", 40, "--json")
    assert "general.sampling.top_p" in done.stderr and json.loads(done.stdout)["tokens"] == reply("model")["tokens"]


def test_top_probs_are_the_models_own():
    model, options = tiny.llama(**tiny.SMALL).save(), ["--temp", 2, "--repeat-penalty", 2]
    found = reply(model, *options, "--top-probs", 4, count=6)
    assert found["tokens"] == reply(model, *options, count=6)["tokens"] == [s["token"] for s in found["top_probs"]]
    odds = np.exp(log_softmax(dumped(model, PROMPT + found["tokens"])))[len(PROMPT) - 1 : -1]
    decode = Tokenizer.from_file("model/tokenizer.json").decode
    for step, row in zip(found["top_probs"], odds, strict=True):
        assert [entry["token"] for entry in step["top"]] == np.argsort(-row)[:4].tolist()
        for entry in [step, *step["top"]]:
            assert entry["probability"] == approx(row[entry["token"]], rel=1e-2)
            assert entry["text"] == decode([entry["token"]], skip_special_tokens=False)
    shown = run("run", model, "--tokens", listed(PROMPT), "-n", 6, *options, "--top-probs", 4).stdout
    assert f"{found['top_probs'][-1]['top'][3]['probability']:.1%}" in shown.splitlines()[-1]


@pytest.mark.parametrize(
    ("stops", "text", "ending"),
    [
        (["cd"], "ab", "stop_string"),
        (["e", "bc"], "a", "stop_string"),
        (["d", "bcd"], "a", "stop_string"),
        (["é"], "abcd", "stop_string"),
        (["bcX", "éfX"], "abcdéf", "stop_token"),
    ],
)
def test_stop_strings_span_tokens_and_are_never_shown(stops, text, ending):
    line = ["run", reciting(*letters("abcdéf")), "--tokens", 5, *(word for stop in stops for word in ("--stop", stop))]
    assert run(*line).stdout == text + "\n"
    assert (report(*line)["text"], report(*line)["ended_by"]) == (text, ending)


def test_output_is_whole_characters():
    model = reciting(*letters("a😀"), b"\xe4", b"\xb8", b"b", b"\xff")
    texts = [run("run", model, "--tokens", 5, "-n", count).stdout.strip() for count in range(1, 10)]
    assert texts == ["a"] * 4 + ["a😀"] * 3 + ["a😀\ufffdb", "a😀\ufffdb\ufffd"]


def test_control_tokens_are_shown_on_request():
    line = ["run", reciting(b"a", 1, b"b"), "--tokens", 5]
    assert (report(*line)["text"], report(*line, "--special")["text"]) == ("ab", "a<|im_start|>b")


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--stop", ""], "not empty"), (["--top-p", 2], "0 to 1"), (["--top-probs", 601], "only 600")],
)
def test_refusals(options, cause):
    assert cause in refusal("run", tiny.llama(**tiny.SMALL).save(), "-p", "a", *options)


def with_likely_stop(name="llama3"):
    checkpoint = families.checkpoint(name, tie_word_embeddings=False)
    checkpoint.tensors["lm_head.weight"][2] *= 4
    return checkpoint.save()


@pytest.mark.real
@pytest.mark.parametrize("suppressed", [[], list(range(100, 400))])
def test_beams_are_those_of_transformers(suppressed):
    import torch
    from transformers import AutoModelForCausalLM

    folder, endings = with_likely_stop(), set()
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": suppressed or None}))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for first in range(5, 25):
        beams = 2 + first % 4
        theirs = model.generate(torch.tensor([[first, 40]]), num_beams=beams, max_new_tokens=12, eos_token_id=[0, 2])
        ours = report("run", folder, "--tokens", f"{first},40", "-n", 12, "--beams", beams, "--exact")
        assert ours["tokens"] == [token for token in theirs[0, 2:].tolist() if token not in (0, 2)]
        endings.add(ours["ended_by"])
    assert endings == {"stop_token", "length"}


@pytest.mark.parametrize("family", ["llama3", "gemma3", "qwen35"])
def test_beams_that_share_a_cache_find_what_whole_passes_find(family):
    model, beams = families.checkpoint(family).save(), [(0, [])]
    for _ in range(5):
        branches = []
        for score, tokens in beams:
            odds = log_softmax(dumped(model, PROMPT + tokens, "--exact")[-1])
            branches += [(score + odds[token], [*tokens, token]) for token in np.argsort(-odds)[:3].tolist()]
        beams = sorted(branches, reverse=True)[:3]
    assert reply(model, "--beams", 3, "--exact", count=5)["tokens"] == beams[0][1]


def test_a_search_ends_at_a_stop_token_or_string():
    line = ["run", reciting(*letters("abc")), "--tokens", 5, "--beams", 40]
    assert (report(*line)["text"], report(*line)["ended_by"]) == ("abc", "stop_token")
    assert report(*line, "--stop", "bc")["text"] == "a" and report(*line, "-n", 0)["tokens"] == []
    assert "--beams" in refusal(*line, "--top-k", 2)

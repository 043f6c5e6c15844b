"""The cache, and several prompts at once, give the logits of a single full pass."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import families, tiny
from support.decoding import TEMPLATE, content, decode, endless, worst_gap
from support.logits import dumped, listed
from support.models import converted, quantized
from support.programs import peak_memory, refusal, report, run

IDS = np.random.default_rng(1).integers(3, tiny.VOCABULARY, 1000).tolist()
# Together they fill more than a batch, and the replies cross the ends of pages and of blocks of keys.
PROMPTS = [IDS[:250], IDS[250:251], IDS[300:360], IDS[400:640]]


@pytest.mark.parametrize("name", families.DECODERS)
def test_batched_and_cached_decoding_give_the_logits_of_a_full_pass(name):
    model = converted(endless(families.checkpoint(name)))
    for reply in decode(model, PROMPTS, 9, "--exact")["replies"]:
        assert len(reply["tokens"]) == 9
        assert worst_gap(reply, dumped(model, reply["prompt_tokens"] + reply["tokens"])) < 2e-4


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        (["--cache-type", "f32"], 0, 2e-5),
        ([], 2e-5, 3e-3),
        (["--exact", "-ctv", "f16"], 2e-5, 3e-3),
        (["-ctk", "q8_0"], 3e-3, 0.06),
        (["--cache-type", "q8_0", "-ctk", "f32"], 1e-3, 0.06),
    ],
)
def test_each_cache_type_costs_its_rounding(options, least, most):
    model = converted(endless(tiny.llama()))
    reply = decode(model, [IDS[:60]], 12, *options)
    assert least <= worst_gap(reply, dumped(model, IDS[:60] + reply["tokens"])) < most


@pytest.mark.parametrize(
    ("name", "mix", "cache"),
    [
        ("llama", "Q4_K_M", "f16"),
        ("gemma4", "Q8_0", "f16"),
        ("qwen35-moe-stacked", "Q4_0", "q8_0"),
        ("nemotron-h", "Q8_0", "f16"),
    ],
)
def test_a_reply_is_the_same_in_any_company(name, mix, cache):
    model = quantized((tiny.llama() if name == "llama" else families.checkpoint(name)).save(), mix)
    options = ["--temp", 1, "--cache-type", cache, "-r", "e"]  # The stop string makes the replies uneven.
    alone = [content(decode(model, [prompt], 20, *options, "-s", 5 + i)) for i, prompt in enumerate(PROMPTS)]
    assert len({len(reply["tokens"]) for reply in alone}) > 1
    for more in (["-t", 1], ["-np", 2, "-t", 3]):
        assert list(map(content, decode(model, PROMPTS, 20, *options, "-s", 5, *more)["replies"])) == alone


def test_more_prompts_than_a_table_of_positions_is_long():
    model, prompts = endless(tiny.gpt2(n_positions=16)).save(), [IDS[i : i + 1 + i % 15] for i in range(40)]
    replies = decode(model, prompts, 3, "-np", 40)["replies"]
    assert [content(replies[i]) for i in (14, 39)] == [content(decode(model, [prompts[i]], 3)) for i in (14, 39)]
    assert replies[14]["ended_by"] == "context"


@pytest.mark.parametrize("chat", [[], ["--system", "Be brief.", "--chat-template-file", "template"]])
def test_prompts_come_as_options_or_as_lines(chat):
    model, texts = converted(tiny.llama(**tiny.SMALL)), ["One", "Grüße, 世界", " three "]
    Path("template").write_text(TEMPLATE)
    Path("lines").write_bytes("One\r\nGrüße, 世界\n\n three ".encode())
    line = ["run", model, "-n", 6, "--temp", 0, *chat]
    alone = [report(*line, "-p", text) for text in texts]
    for prompts in (["-f", "lines", "--lines"], [word for text in texts for word in ("-p", text)]):
        result = report(*line, *prompts)
        assert result["prompt_per_second"] > 0 and result["tokens_per_second"] > 0
        assert all(ours.items() <= theirs.items() for ours, theirs in zip(result["replies"], alone, strict=True))
    printed = "\n".join(f"[{i + 1}] {reply['text']}\n" for i, reply in enumerate(alone))
    assert run(*line, "-f", "lines", "--lines").stdout == re.sub("\r\n?", "\n", printed)


def test_values_too_large_for_f16_are_named():
    checkpoint = tiny.llama(**tiny.SMALL)
    checkpoint.tensors["model.layers.0.self_attn.v_proj.weight"] *= 1e6
    line = ["run", checkpoint.save(), "--tokens", 5, "-n", 2]
    assert refusal(*line).endswith("use --cache-type f32")
    run(*line, "--cache-type", "f32")


def least_memory(*line):
    return int(re.search(r"at least (\d+)MiB", refusal(*line, "--max-memory", "1MiB"))[1])


def wide_heads():
    """Its cache takes 32 KiB a token in F16, and little else is large."""
    sizes = {"num_key_value_heads": 4, "head_dim": 256, "num_hidden_layers": 8, "max_position_embeddings": 1 << 20}
    return converted(endless(tiny.llama(**tiny.SMALL, **sizes)))


def test_the_cache_grows_with_use_and_by_its_type():
    line = ["run", wide_heads(), "-n", 1, "-t", 1, "--tokens"]
    _, short = peak_memory(*line, 5, "-c", 1 << 20, "-n", -1, "-r", "e", "-r", "t", "-r", "a")
    peaks = {kind: peak_memory(*line, listed(IDS[:512]), "--cache-type", kind)[1] for kind in ("q8_0", "f16", "f32")}
    assert short < peaks["q8_0"]
    assert (peaks["f32"] - peaks["f16"]) / 2**20 == pytest.approx(16, abs=2)
    assert (peaks["f16"] - peaks["q8_0"]) / 2**20 == pytest.approx(7.5, abs=2)


def test_a_cache_that_outgrows_the_limit_says_so():
    line = ["run", wide_heads(), "--tokens", 5, "-n", -1, "--temp", 0, "-t", 1]
    message = refusal(*line, "--max-memory", f"{least_memory(*line)}MiB")
    assert int(re.search(r"after (\d+) tokens the cache outgrows --max-memory", message)[1]) > 256


@pytest.mark.parametrize("more", [["--tokens", listed(IDS[:70]), "--tokens", 7], ["--draft", "small.gguf"]])
def test_a_model_larger_than_the_limit_streams(more):
    model = converted(endless(tiny.llama(num_hidden_layers=16)))
    converted(tiny.llama(**tiny.SMALL), name="small")
    line = ["run", model, "--tokens", "5,6", *more, "-n", 4, "--temp", 0, "--top-probs", 3, "--json", "-t", 2]
    least = least_memory(*line)
    output, peak = peak_memory(*line, "--profile", "--max-memory", f"{least}MiB")
    assert peak <= least << 20 < Path(model).stat().st_size
    tight, free = json.loads(output), report(*line)
    assert list(map(content, tight.get("replies", [tight]))) == list(map(content, free.get("replies", [free])))
    generation = tight["profile"]["generation"]
    read = generation["operations"]["read_weights"]["bytes"] / generation["passes"]
    assert read == pytest.approx(Path(model).stat().st_size, rel=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-p", "a", "-ctv", "q8_0"], "heads of 16 values do not divide into Q8_0 blocks"),
        (["-p", "a", "-ctk", "q4_0"], "one of f16|q8_0|f32"),
        (["-p", "a", "--embed", "-ctk", "f16"], "no cache"),
        (["-p", "a", "-p", ""], "prompt 2: the prompt has no tokens"),
        (["--tokens", 1, "--tokens", "1,600"], "prompt 2: there is no token 600"),
        (["-p", "a", "-p", "b", "--logits", "dump"], "take one prompt"),
        (["-p", "a", "--lines"], "give it -f FILE"),
        (["-f", "blank", "--lines"], "blank: it has no prompts"),
    ],
)
def test_refusals(options, cause):
    Path("blank").write_text("\n\n")
    assert cause in refusal("run", tiny.llama(**tiny.SMALL).save(), *options)

"""Every family computes what transformers computes, and llama.cpp agrees."""

from pathlib import Path

import numpy as np
import pytest

from support import families, tiny
from support.logits import LLAMA_EXACT, dumped, listed, llama_perplexity
from support.models import converted, quantized, types_of, values_of
from support.programs import llama, refusal, report, run

CALIBRATE = ["--calibrate", "--chunks", 4, "-c", 256]
# Between them, these have every kind of block, and every place where scales are folded or must not be.
KINDS = ["granite", "phi3", "gemma3", "gemma4", "gemma4-moe-vision", "qwen35-mtp-vision", "qwen35-moe-stacked"]
KINDS += ["mixtral", "gpt-oss", "granite-moe", "olmo2", "qwen3-next-mtp", "glm4-moe-lite-stacked"]
KINDS += ["granite4-hybrid", "nemotron-h-moe", "lfm2-moe"]


def verified(model, *options, chunks=1):
    return report("quantize", model, "out.gguf", *options, "--verify-chunks", chunks, "--force")


def perplexity(model):
    return report("perplexity", model, "-f", tiny.TEXT, "-c", 256, "--chunks", 2)["perplexity"]


@pytest.mark.quick
@pytest.mark.parametrize("spelling", ["config", "saved_config"])
@pytest.mark.parametrize("name", families.DECODERS)
def test_logits_are_those_of_transformers(name, spelling):
    logits = dumped(families.checkpoint(name, spelling).save(), families.TOKENS)
    np.testing.assert_allclose(families.digest(logits), families.expected(name), atol=1e-4)


@pytest.mark.parametrize("name", ["qwen35-moe-stacked", "gemma4", "gpt-oss", "phi4-long", "deepseek2-lite"])
def test_decoding_past_one_batch_agrees_with_the_prompt_pass(name):
    model, prompt = converted(families.checkpoint(name)), (families.TOKENS * 11)[:508]
    reply = report("run", model, "--tokens", listed(prompt), "-n", 10, "--temp", 0)["tokens"]
    assert reply == dumped(model, prompt + reply)[len(prompt) - 1 :][:10].argmax(1).tolist()


@pytest.mark.real
@pytest.mark.parametrize("name", families.DECODERS)
def test_llama_cpp_gives_the_same_perplexity_also_after_calibration(name):
    model = converted(families.checkpoint(name))
    ours = perplexity(model)
    assert llama_perplexity(model, tiny.TEXT, 256, 2, "-t", 1)[0] == pytest.approx(ours, rel=1e-3)
    # A KLD of k moves each token's loss by about sqrt(2 k), and their mean by k.
    kld = verified(model, "Q8_0")["kld_mean"]
    folded = quantized(model, "Q8_0", "--calibrate", "--fold", "--chunks", 1, "-c", 256)
    calibrated = llama_perplexity(folded, tiny.TEXT, 256, 2, "-t", 1)[0]
    assert calibrated == pytest.approx(ours, rel=kld + 4 * (2 * kld / 254) ** 0.5)


@pytest.mark.real
@pytest.mark.parametrize(
    "name",
    [
        "gemma4",
        "gemma4-moe-vision",
        "qwen35-mtp-vision",
        "qwen35-moe-stacked",
        "qwen3-next-mtp",
        "deepseek3",
        "gpt-oss",
    ],
)
def test_the_imatrix_is_that_of_llama_cpp(name):
    model, chunks = converted(families.checkpoint(name)), ["-f", tiny.TEXT, "-c", 128, "--chunks", 2]
    run("imatrix", model, *chunks, "-o", "ours.gguf")
    llama("imatrix", "-m", model, *chunks, *LLAMA_EXACT, "-t", 1, "-b", 128, "--no-ppl", "-o", "theirs.gguf")
    ours, theirs = values_of("ours.gguf"), values_of("theirs.gguf")
    assert sorted(ours) == sorted(theirs)
    for entry, values in theirs.items():
        assert np.linalg.norm(ours[entry] - values) < 0.02 * np.linalg.norm(values), entry


@pytest.mark.parametrize("name", KINDS)
def test_folding_leaves_the_model_as_it_was(name):
    """The median ignores the few tokens that any noise sends to another expert."""
    model = converted(tiny.lifelike(families.checkpoint(name)))
    plain = verified(model, "Q8_0", chunks=4)["kld_median"]  # That of one chunk moves by a fifth.
    assert verified(model, "Q8_0", *CALIBRATE, "--fold", chunks=4)["kld_median"] < 1.1 * plain
    before, after = values_of(model), values_of("out.gguf")
    if name == "olmo2":  # No norm comes before a block, so only matrices take scales.
        assert all(
            np.array_equal(after[tensor], before[tensor]) for tensor in before if "blk" in tensor and "norm" in tensor
        )
        scales = np.linalg.norm(after["blk.0.ffn_up.weight"], axis=1) / np.linalg.norm(
            before["blk.0.ffn_up.weight"], axis=1
        )
    else:
        scales = after["blk.0.attn_norm.weight"] / before["blk.0.attn_norm.weight"]
    assert np.std(scales) > 0.05


@pytest.mark.statistical
@pytest.mark.parametrize("name", KINDS)
def test_a_budget_beats_one_type(name):
    model = converted(families.checkpoint(name))
    plain = verified(model, "Q5_0", "--pure")
    chosen = verified(model, "--size", plain["bytes"], *CALIBRATE)
    assert chosen["bytes"] <= plain["bytes"]
    assert chosen["kld_mean"] < plain["kld_mean"]


@pytest.mark.statistical
@pytest.mark.parametrize("name", KINDS)
def test_the_predicted_kld_is_near_the_measured(name):
    """The prediction is for small errors, so every token uses all the experts."""
    checkpoint = families.checkpoint(name)
    text = checkpoint.config.get("text_config", checkpoint.config)
    for field in {"num_experts_per_tok", "top_k_experts"} & set(text):
        text[field] = text.get("num_experts") or text.get("n_routed_experts") or text["num_local_experts"]
    model, chunks = converted(checkpoint), ["-f", tiny.TEXT, "-c", 128, "--chunks", 12]

    def predicted_and_scored(*options):
        planned = report("quantize", model, "out.gguf", "Q8_0", *chunks, "--predict", "--force", *options)
        return planned["predicted_kld"], report("perplexity", "out.gguf", *chunks, "--reference", model)

    predicted, score = predicted_and_scored("--fold")
    assert predicted == pytest.approx(score["kld_mean"], rel=0.3)
    # A few tokens make most of the KLD of the DeltaNet models, so its standard error is a tenth.
    predicted, score = predicted_and_scored()
    assert abs(predicted - score["kld_mean"]) < 0.3 * score["kld_mean"] + score["kld_error"]


@pytest.mark.parametrize("name", ["gemma4", "qwen35-moe-stacked"])
def test_threads_do_not_change_a_budgeted_file(name):
    model = converted(families.checkpoint(name))
    for threads in (1, 3):
        run("quantize", model, f"{threads}.gguf", "--bpw", 6, "--chunks", 1, "-c", 100, "-t", threads)
    assert values_of("1.gguf").keys() == values_of(model).keys()
    assert Path("1.gguf").read_bytes() == Path("3.gguf").read_bytes()


def test_a_budget_does_not_starve_the_draft_head():
    model = converted(families.checkpoint("qwen35-mtp-vision"))
    done = run("quantize", model, "out.gguf", "--bpw", 5.2, "--types", "mxfp4,q5_0,q8_0", "--chunks", 1)
    assert "draft head is not run" in done.stderr
    draft = {kind for tensor, kind in types_of("out.gguf").items() if tensor.startswith("blk.4.")}
    assert draft == {"Q5_0", "F32"}


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("gemma3-vision", {}, "left out: vision ("),
        ("qwen35-mtp-vision", {}, "left out: vision ("),
        ("ministral3-vision", {}, "left out: vision ("),
        ("qwen3-next-mtp", {}, "left out: mtp ("),
        ("olmo3", {"rope_theta": 1e4}, "transformers would take 500000"),
        ("mistral", {"sliding_window": 16}, "attends to the whole context"),
        ("phi3", {"sliding_window": 16}, "attends to the whole context"),
        ("gpt-oss", {"rope_scaling": None}, "llama.cpp always rounds"),
        ("gemma3", {"sliding_window_pattern": 6}, "every layer has a sliding window"),
    ],
)
def test_departures_are_noted(name, settings, words):
    assert words in run("convert", families.checkpoint(name, **settings).save(), "-o", "out.gguf").stderr


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gemma2", {"query_pre_attn_scalar": 48}),
        ("qwen3-moe", {"norm_topk_prob": False}),
        ("qwen3-next-mtp", {"norm_topk_prob": False}),
        ("qwen3-next-mtp", {"mlp_only_layers": [1]}),
        ("qwen3-next-mtp", {"linear_value_head_dim": 32}),
        ("gemma", {"hidden_act": "silu"}),
        (
            "olmo3",
            {"rope_parameters": {"full_attention": {"rope_theta": 1e4}, "sliding_attention": {}}, "rope_scaling": None},
        ),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 1, 1]}),
        ("gpt-oss", {"swiglu_limit": 5}),
        ("qwen35", {"layer_types": ["linear_attention", "linear_attention", "full_attention", "full_attention"]}),
    ],
)
def test_what_gguf_cannot_express_is_refused_by_name(name, settings):
    assert next(iter(settings)) in refusal("convert", families.checkpoint(name, **settings).save(), "-o", "out.gguf")


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("olmo3", {"layer_types": ["full_attention"] * 4}),
        ("ministral3-vision", {"beta_fast": 4.0, "beta_slow": 2.0, "mscale": 0.7, "mscale_all_dim": 0.5}),
    ],
)
def test_rare_settings_run_alike_in_llama_cpp_and_come_back(name, settings):
    checkpoint = families.checkpoint(name)
    checkpoint.config.get("text_config", {}).get("rope_parameters", checkpoint.config).update(settings)
    model = converted(checkpoint)
    assert llama_perplexity(model, tiny.TEXT, 256, 2, "-t", 1)[0] == pytest.approx(perplexity(model), rel=1e-4)
    run("convert", model, "--to-hf", "-o", "back")


@pytest.mark.parametrize("name", ["idefics3-vision", "mistral3-vision"])
def test_a_tower_on_another_text_model_is_refused(name):
    checkpoint = families.checkpoint(name)
    checkpoint.config["text_config"]["model_type"] = "granite"
    assert "text_config.model_type" in refusal("convert", checkpoint.save(), "-o", "out.gguf")

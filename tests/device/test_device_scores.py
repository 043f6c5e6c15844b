"""Scoring and generating on a GPU: what crosses the bus, and what must not depend on its memory."""

import numpy as np
import pytest

from support import tiny
from support.decoding import content, decode, endless
from support.models import quantized
from support.programs import refusal, report, run

pytestmark = pytest.mark.device

TEXT = ["-f", tiny.TEXT, "-c", 48]


def wide_head():
    """Its head takes 8 MiB, far more than its layer."""
    return tiny.llama(num_hidden_layers=1, intermediate_size=256, vocab_size=8192).save()


def test_heads_cross_once_and_logits_never(device):
    model = wide_head()
    job = [quantized(model, "Q8_0"), "--reference", model, *TEXT, "--device", device]
    few, more = (report("perplexity", *job, "--chunks", count)["device"] for count in (1, 3))
    embedded, rope_tables = (2 * 2 * 48 * floats * 4 for floats in (256, 2 * 32))
    assert more["bytes_sent"] - few["bytes_sent"] < 1.05 * (embedded + rope_tables)
    assert more["bytes_received"] - few["bytes_received"] < 2 * 48 * 100


def test_several_files_score_alike_in_little_memory(device):
    model = wide_head()
    files = [quantized(model, mix, name=f"{mix}.gguf") for mix in ["Q8_0", "Q4_0"]]
    job = [*files, "--reference", model, *TEXT, "--chunks", 5, "--exact"]
    roomy, cramped = (
        report("perplexity", *job, "--device", device, env=env) for env in [{}, {"GGUF_GPU_MEMORY": "20M"}]
    )
    assert cramped["device"]["bytes_sent"] > roomy["device"]["bytes_sent"]
    on_cpu = report("perplexity", *job)
    for ours, other, expected in zip(*(each["models"] for each in (roomy, cramped, on_cpu)), strict=True):
        for key in ["perplexity", "kld_mean", "kld_max", "top1_agreement"]:
            assert ours[key] == other[key] == pytest.approx(expected[key], rel=2e-3), key


def test_a_small_divergence_over_a_large_vocabulary(device):
    """One token is likely, and each of the others is lost in a plain F32 sum that holds it."""
    count, random = 262144, np.random.default_rng(0)
    checkpoint = tiny.llama(**tiny.SMALL, num_hidden_layers=1, vocab_size=count)
    for name, values in checkpoint.tensors.items():
        values[:] = "norm" in name or "embed" in name
    head, logits = checkpoint.tensors["lm_head.weight"], []
    for name, shift in [("reference", 0), ("model", 0.05)]:
        head[:, 0] = -17.5 + shift + 0.1 * random.standard_normal(count)
        head[0, 0] = 0
        checkpoint.save(name)
        logits.append(head[:, 0].astype(np.float64) / np.sqrt(1 + 1e-5))
    log_p, log_q = (row - np.logaddexp.reduce(row) for row in logits)
    job = ["--reference", "reference", "-f", tiny.TEXT, "-c", 8, "--chunks", 1, "--exact", "--device", device]
    assert report("perplexity", "model", *job)["kld_mean"] == pytest.approx(np.exp(log_p) @ (log_p - log_q), rel=2e-3)


def test_logits_files_serve_either_device(device):
    model, devices = tiny.llama().save(), {"cpu": "cpu", "gpu": device}
    plain = quantized(model, "Q4_0")
    for side, name in devices.items():
        run("perplexity", model, *TEXT, "--chunks", 2, "--kl-divergence-base", side, "--device", name)
    klds = [
        report("perplexity", plain, "--kl-divergence-base", side, "--kl-divergence", "--exact", "--device", name)
        for side in devices
        for name in devices.values()
    ]
    assert [each["kld_mean"] for each in klds] == pytest.approx([klds[0]["kld_mean"]] * 4, rel=2e-3)


def test_damaged_weights_are_told_from_a_failed_device(device):
    checkpoint = tiny.llama()
    good = checkpoint.save("good")
    job = ["--reference", good, *TEXT, "--chunks", 1, "--device", device]
    assert report("perplexity", good, *job)["kld_max"] == 0
    cramped = {"GGUF_GPU_MEMORY": "2M"}
    assert "too little memory" in refusal("perplexity", good, *job, env=cramped)
    assert "too little memory" in refusal("diff", good, *job[1:], env=cramped)
    checkpoint.tensors["lm_head.weight"][5, 5] = np.nan
    assert "the weights are damaged" in refusal("perplexity", checkpoint.save("bad"), *job)


def test_a_token_moves_no_weights(device):
    model = endless(tiny.llama(num_hidden_layers=3)).save()
    short, long = (decode(model, [[1, 5, 9]], count, "--device", device)["device"] for count in (2, 12))
    assert long["bytes_sent"] - short["bytes_sent"] < 10 * 3 * 256 * 4
    assert long["waits"] - short["waits"] <= 10 * 4


def test_drafts_beams_and_several_prompts(device):
    folder = endless(tiny.llama()).save()
    model, draft = quantized(folder, "Q8_0"), quantized(folder, "Q4_1", "--pure", name="draft.gguf")
    prompts, gpu = [list(range(3, 63)), [1, 7, 8]], ["--exact", "--device", device]
    alone = decode(model, prompts[:1], 8, *gpu)
    assert content(decode(model, prompts[:1], 8, *gpu, "--draft", draft, "--draft-p-min", 0)) == content(alone)
    assert decode(model, prompts, 8, *gpu)["replies"][0]["tokens"] == alone["tokens"]
    beams = ["--tokens", ",".join(map(str, prompts[0])), "-n", 8, "--beams", 3]
    assert report("run", model, *beams, *gpu)["tokens"] == report("run", model, *beams, "--exact")["tokens"]


def test_a_refusal_gives_the_sizes(device):
    job = [tiny.llama().save(), "-p", "Hello", "-n", 1000, "--exact", "--device", device]
    error = refusal("run", *job, env={"GGUF_GPU_MEMORY": "8M"})
    assert "for the weights" in error and "for the cache" in error and "--device cpu" in error

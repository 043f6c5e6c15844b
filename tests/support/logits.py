"""Logits from our runner and from transformers, and the scores that follow from them."""

import re
from pathlib import Path

import numpy as np

from support.programs import llama, run

LLAMA_EXACT = ["-fa", "off", "-ctk", "f32", "-ctv", "f32"]


def listed(tokens):
    return ",".join(map(str, tokens))


def dumped(model, tokens, *options, **settings):
    run("run", model, "--tokens", listed(tokens), "-n", 0, "--logits", "dump", "--force", *options, **settings)
    return np.fromfile("dump", "<f4").reshape(len(tokens), -1)


def by_transformers(folder, sequences):
    """Yields the logits of each sequence."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for tokens in sequences:
        with torch.no_grad():
            yield model(torch.tensor(tokens)[None]).logits[0].numpy()


def cut(tokens, length, count):
    return np.array(tokens[: length * count]).reshape(count, length)


def predictions(chunk_logits):
    """The log-probabilities at the scored positions of all chunks."""
    rows = np.concatenate([logits[len(logits) // 2 : -1] for logits in chunk_logits]).astype(np.float64)
    rows -= rows.max(1, keepdims=True)
    return rows - np.log(np.exp(rows).sum(1, keepdims=True))


def losses(log_p, chunks):
    targets = chunks[:, chunks.shape[1] // 2 + 1 :].ravel()
    return -log_p[np.arange(len(targets)), targets]


def _llama_report(*arguments):
    done = llama("perplexity", *arguments, *LLAMA_EXACT, "--no-warmup")
    return done.stdout + done.stderr


def llama_perplexity(model, text, length, count, *options):
    """The perplexity, and its standard error."""
    chunks = ["-f", text, "-c", length, "-b", length, "--chunks", count]
    output = _llama_report("-m", model, *chunks, *options)
    return tuple(map(float, re.search(r"PPL = (\S+) \+/- (\S+)", output).groups()))


def llama_divergence(model, base, *options):
    """llama-perplexity's figures for a model against a logits file, under the names that we give them."""
    length = int(np.fromfile(Path(base), "<i4", 3)[2])
    reading = ["--kl-divergence-base", base, "--kl-divergence", "-c", length, "-b", length]
    output = _llama_report("-m", model, *reading, *options)
    labels = {
        "perplexity": r"Mean PPL\(Q\)",
        "reference_perplexity": r"Mean PPL\(base\)",
        "kld_mean": "Mean +KLD",
        "kld_median": "Median +KLD",
        "kld_p99": r"99\.0% +KLD",
        "kld_max": "Maximum KLD",
        "top1_agreement": "Same top p",
    }
    found = {key: float(re.search(rf"{label} *: +(\S+)", output)[1]) for key, label in labels.items()}
    return found | {"top1_agreement": found["top1_agreement"] / 100}

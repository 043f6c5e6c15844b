"""Replies, with the probabilities that the runner saw at each step."""

import numpy as np

from support.logits import listed
from support.programs import report

TEMPLATE = "{% for m in messages %}{{ m.content }}\n{% endfor %}"


def decode(model, prompts, count, *options, **settings):
    """The report for lists of ids. It is greedy, unless the options say otherwise."""
    line = [word for prompt in prompts for word in ("--tokens", listed(prompt))]
    return report("run", model, *line, "-n", count, "--temp", 0, "--top-probs", 3, *options, **settings)


def content(reply):
    """Equal only if the logits were, to the bit."""
    return {key: reply[key] for key in ("prompt_tokens", "tokens", "text", "ended_by", "top_probs")}


def worst_gap(reply, logits):
    """Between the log-probabilities in a reply, and those from the logits of its prompt and tokens."""
    rows = logits[len(reply["prompt_tokens"]) - 1 :].astype(np.float64)
    rows -= np.log(np.exp(rows).sum(1, keepdims=True))
    steps = zip(reply["top_probs"], rows, strict=False)
    return max(abs(np.log(top["probability"]) - row[top["token"]]) for step, row in steps for top in step["top"])


def endless(checkpoint):
    """Gives the stop tokens a logit of 0, which is never the highest."""
    for name, values in checkpoint.tensors.items():
        if name.endswith(("lm_head.weight", "embed_tokens.weight")):
            values[:3] = 0
    return checkpoint

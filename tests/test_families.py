"""Every family computes what transformers computes, and llama.cpp agrees."""

import numpy as np
import pytest

from support import families, tiny
from support.logits import dumped, listed, llama_perplexity
from support.models import converted
from support.programs import report


def perplexity(model):
    return report("perplexity", model, "-f", tiny.TEXT, "-c", 256, "--chunks", 2)["perplexity"]


@pytest.mark.parametrize("spelling", ["config", "saved_config"])
@pytest.mark.parametrize("name", families.DECODERS)
def test_logits_are_those_of_transformers(name, spelling):
    logits = dumped(families.checkpoint(name, spelling).save(), families.TOKENS)
    np.testing.assert_allclose(families.digest(logits), families.expected(name), atol=1e-4)


@pytest.mark.parametrize("name", ["qwen35-moe-stacked", "gemma4", "gpt-oss", "phi4-long"])
def test_decoding_past_one_batch_agrees_with_the_prompt_pass(name):
    model, prompt = converted(families.checkpoint(name)), (families.TOKENS * 11)[:508]
    reply = report("run", model, "--tokens", listed(prompt), "-n", 10, "--temp", 0)["tokens"]
    assert reply == dumped(model, prompt + reply)[len(prompt) - 1 :][:10].argmax(1).tolist()


@pytest.mark.real
@pytest.mark.parametrize("name", families.DECODERS)
def test_llama_cpp_gives_the_same_perplexity(name):
    model = converted(families.checkpoint(name))
    assert llama_perplexity(model, tiny.TEXT, 256, 2, "-t", 1)[0] == pytest.approx(perplexity(model), rel=1e-3)

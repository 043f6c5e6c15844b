"""With a large vocabulary, the keys outweigh the buffers. The --max-memory that a refusal names must do."""

import re
from pathlib import Path

import pytest

from support import container
from support.programs import peak_memory, refusal, run, skip_under_sanitizers

TOKENS = 248_320


@pytest.fixture(scope="module")
def encoded():
    model = container.llama()
    tokens, merges = model.keys["tokenizer.ggml.tokens"][1], model.keys["tokenizer.ggml.merges"][1]
    merges += [f"{a} {b}" for a in tokens[:94] for b in tokens[:94] if a + b != "ab"]
    merges += [f"{pair.replace(' ', '')} {c}" for c in tokens[:28] for pair in merges]
    del merges[TOKENS - 99 :]
    tokens += [merge.replace(" ", "") for merge in merges[1:]]
    model.keys["tokenizer.ggml.token_type"][1].extend([1] * (TOKENS - 100))
    model.keys["tokenizer.chat_template"] = ("str", "{% for m in messages %}{{ m.content }}<|stop|>{% endfor %}")
    model.tensors["token_embd.weight"] = container.Tensor((64, TOKENS), bytes(68 * TOKENS), container.Q8_0)
    return model.encode()


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        "inspect model.gguf --check",
        "inspect model.gguf",
        "inspect model.gguf --html page --hash",
        "edit model.gguf --set tokenizer.ggml.eos_token_id=99",
        "edit model.gguf --set tokenizer.ggml.tokens[9000]=novel --split-max-size 20M",
        "convert model.gguf -o out.gguf",
        "quantize model.gguf out.gguf COPY",
        "quantize model.gguf out.gguf Q8_0 --allow-requantize -f text.txt --chunks 1 -c 16",
        "diff model.gguf model.gguf -f text.txt --chunks 1 -c 16",
        "imatrix model.gguf -o out.gguf -f text.txt --chunks 1 -c 16",
        "edit model.gguf --set-file tokenizer.ggml.merges=merges.json",
    ],
)
def test_the_memory_that_a_refusal_asks_for_is_enough(encoded, job):
    skip_under_sanitizers()
    Path("model.gguf").write_bytes(encoded)
    Path("merges.json").write_text(run("inspect", "model.gguf", "--get", "tokenizer.ggml.merges").stdout)
    Path("text.txt").write_text("some words " * 50)
    line = [*job.split(), "-t", 2, "--max-memory"]
    asked = int(re.search(r"at least (\d+)MiB", refusal(*line, "1MiB"))[1])
    peak = peak_memory(*line, f"{asked}MiB")[1]
    assert asked << 19 < peak <= asked << 20
    Path("model.gguf").write_bytes(encoded)
    assert "more memory" in refusal(*line, peak - (2 << 20), "--force")

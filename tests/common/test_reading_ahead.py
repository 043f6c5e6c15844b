"""While one layer runs, the system is asked for the next."""

import re
from pathlib import Path

import pytest

from support import tiny
from support.faults import needs_preloading
from support.models import bytes_of, converted
from support.programs import BUILD, run, skip_under_sanitizers

pytestmark = needs_preloading


@pytest.mark.parametrize("form", ["checkpoint", "gguf"])
def test_the_advice_covers_the_later_layers_once(form):
    skip_under_sanitizers()
    checkpoint = tiny.llama(num_hidden_layers=3)
    model, file = converted(checkpoint), Path("model.gguf")
    tensors = {name: data for name, data in bytes_of(model).items() if re.match(r"blk\.[12]\.", name)}
    if form == "checkpoint":
        model, file = "model", Path("model/model.safetensors")
        tensors = {name: t.tobytes() for name, t in checkpoint.tensors.items() if re.search(r"layers\.[12]\.", name)}

    job = [model, "out.gguf", "Q4_0", "--calibrate", "-c", 32, "--chunks", 3]
    said = run("quantize", *job, env={"LD_PRELOAD": str(BUILD / "tests/advice.so")}).stderr
    ranges = [(int(start), int(size)) for start, size in re.findall(r"^ahead (\d+) (\d+)$", said, re.MULTILINE)]
    content = file.read_bytes()
    advised = b"".join(content[start : start + size] for start, size in ranges)
    assert len(advised) == sum(map(len, tensors.values()))
    assert all(data in advised for data in tensors.values())

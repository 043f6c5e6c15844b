"""gguf-serve on a GPU."""

import numpy as np
import pytest

from support.models import converted, quantized
from support.server import Server, talking

pytestmark = pytest.mark.device


def test_two_models_share_a_device(device):
    source = converted(talking())
    models, found = [source, quantized(source, "Q8_0")], {}
    request = {"model": "out", "compare_with": "model", "temperature": 0, "max_tokens": 4, "echo": True, "logprobs": 0}
    for name in ("cpu", device):
        with Server(*models, "--device", name, "--exact") as server:
            choices = [server.choice(request | {"prompt": [*range(3, 100), last]}) for last in (7, 8)]
            (embedded,) = server.call("/v1/embeddings", {"model": "out", "input": "A river"})["data"]
        found[name] = [*embedded["embedding"]]
        for choice in choices:
            found[name] += choice["logprobs"]["token_logprobs"][1:]
            found[name] += [entry["other_logprob"] for entry in choice["comparison"]]
    np.testing.assert_allclose(found[device], found["cpu"], atol=2e-3)

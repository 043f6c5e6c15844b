"""hf://ORG/NAME/FILE.gguf against a server on the loopback address."""

from pathlib import Path

import numpy as np
import pytest

from support import container
from support.container import Tensor
from support.hub_server import REPOSITORY, Answer, redirect
from support.programs import refusal, report, run

NAME = "quants/a model.gguf"
ADDRESS = f"hf://{REPOSITORY}/{NAME}"


@pytest.fixture
def checkpoint(tmp_path):
    """A header of several requests, and weights of many more."""
    model = container.llama()
    model.keys["long"] = ("str", ["x" * 992] * 1000)
    model.tensors["large"] = Tensor.of(np.zeros((8, 1 << 18), np.float32))
    (tmp_path / "repository/quants").mkdir(parents=True)
    model.write(tmp_path / "repository" / NAME)
    return tmp_path / "repository"


@pytest.mark.parametrize(
    "address",
    [
        ADDRESS,
        f"{ADDRESS}@refs/pr/1",
        f"hf://models/{REPOSITORY}@refs%2Fpr%2F1/{NAME}",
        f"hf://{REPOSITORY}@refs/pr/1/{NAME}",
    ],
)
def test_only_the_header_is_fetched(hub, address):
    hub.revisions = ["refs/pr/1" if "@" in address else "main"]
    assert report("inspect", address, "--memory") == report("inspect", f"repository/{NAME}", "--memory")
    assert len(hub.requests) <= 6 and hub.sent.total() < 3 << 20 and not Path("cache").exists()


def test_the_check_says_what_it_could_not_see(hub):
    printed = run("inspect", ADDRESS, "--check", "--html", "page.html", status=1).stdout
    assert "tensor large: " in printed and "not checked: the values" in printed


def test_redirects_and_servers_that_ignore_ranges(hub, serve):
    store = serve()
    hub.tamper = lambda request, _: redirect(store.url + request.path) if "/resolve/" in request.path else None
    store.tamper = lambda *_: Answer(200, hub.files[NAME])
    assert report("inspect", ADDRESS) == report("inspect", f"repository/{NAME}")


def test_whatever_needs_the_weights_downloads_every_part(hub):
    run("edit", f"repository/{NAME}", "--split-max-size", "8.5M", "-o", "part.gguf")
    parts = {path.name: path.read_bytes() for path in sorted(Path().glob("part-*"))}
    hub.files |= parts
    address = f"hf://{REPOSITORY}/{min(parts)}"
    assert "in 2 files" in run("inspect", address).stdout
    hub.requests.clear()
    assert report("diff", address, f"repository/{NAME}")["identical"] and hub.downloads() == list(parts)
    assert "in 2 files" in run("inspect", address, env={"HF_HUB_OFFLINE": "1"}).stdout
    assert hub.downloads() == list(parts)


@pytest.mark.slow
def test_the_cached_copy_serves_when_the_hub_fails(hub):
    hashes = report("inspect", ADDRESS, "--hash")
    hub.tamper = lambda *_: Answer(503)
    assert hashes["xxh64"] == report("inspect", f"repository/{NAME}", "--hash")["xxh64"]
    assert "using the cached copy" in run("inspect", ADDRESS).stderr


def test_the_default_output_is_in_the_working_folder(hub):
    assert report("quantize", ADDRESS, "F16")["output"] == "a model-F16.gguf"
    assert Path("a model-F16.gguf").is_file()


def test_refusals(hub):
    for options in ([], ["--hash"]):
        assert "no such file" in refusal("inspect", f"hf://{REPOSITORY}/absent.gguf", *options)
    assert "not the address of a file" in refusal("inspect", f"hf://{REPOSITORY}/../a.gguf")
    assert "add the name of one" in refusal("inspect", f"hf://{REPOSITORY}")
    assert "name an output with -o" in refusal("edit", ADDRESS, "--remove", "long")
    hub.files[NAME] = hub.files[NAME][:-100]
    assert "cut short" in refusal("inspect", ADDRESS)

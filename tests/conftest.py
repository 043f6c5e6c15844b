import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
# Tests run side by side, so a judge's idle thread must not spin on the core that another test needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("KMP_BLOCKTIME", "0")


# They take longest, so they start first, and no core idles at the end.
SLOW_FILES = ["test_real_models.py", "test_install.py", "test_emulated.py", "test_types.py", "test_families.py"]


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run only the first and the last case of each test")


def _sampled(items):
    cases = {}
    for item in items:
        cases.setdefault((item.path, item.originalname), []).append(item)
    kept = {item for group in cases.values() for item in (group[0], group[-1])}
    return [item for item in items if item in kept or item.path.name == "test_fuzz.py"]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: [*SLOW_FILES, item.path.name].index(item.path.name))
    if config.getoption("--sample"):
        items[:] = _sampled(items)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def _snapshot(repository):
    from huggingface_hub import snapshot_download

    return snapshot_download(repository, allow_patterns=["*.json", "model.safetensors", "README.md", "merges.txt"])


@pytest.fixture(scope="session")
def smollm():
    return _snapshot("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def distilgpt2():
    return _snapshot("distilbert/distilgpt2")


@pytest.fixture(scope="session")
def llama_vocabularies(pytestconfig):
    script = pytestconfig.rootpath / "scripts/vocabularies"
    return Path(subprocess.run([script], stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


@pytest.fixture
def serve(checkpoint):
    """Starts servers with the files of the folder `checkpoint`, a fixture of the test's own module."""
    from support.hub_server import Hub

    servers, paths = [], sorted(path for path in checkpoint.rglob("*") if path.is_file())

    def start(**options):
        servers.append(Hub({str(path.relative_to(checkpoint)): path.read_bytes() for path in paths}, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def hub(serve, monkeypatch, tmp_path):
    for name in list(os.environ):
        if (
            name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))
            or name.lower().endswith("_proxy")
            or name == "XDG_CACHE_HOME"
        ):
            monkeypatch.delenv(name)
    server = serve()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    return server

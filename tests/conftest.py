import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")
# Tests run side by side, so a judge's idle thread must not spin on the core that another test needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("KMP_BLOCKTIME", "0")


# They take longest, so they start first, and no core idles at the end.
SLOW_FILES = [
    "test_device_jobs.py",
    "test_real_models.py",
    "test_released_families.py",
    "test_install.py",
    "test_emulated.py",
    "test_types.py",
    "test_families.py",
    "test_every_family.py",
    "test_to_hf.py",
]


def pytest_addoption(parser):
    parser.addoption("--tier", choices=TIERS, help="run only the tests of that tier, as their markers say")
    parser.addoption("--device", default="opencl", help="the GPU of the tests in tests/device")


def _for_quick(cases, marks):
    if marks & {"real", "statistical", "device", "slow"}:
        return []
    return cases if "quick" in marks else cases[:1]


def _for_sanitizers(cases, marks):
    if marks & {"real", "statistical", "device"} and "sanitized" not in marks:
        return []
    return [cases[0], cases[-1]] if "repeats" in marks and not os.environ.get("GGUFKIT_THOROUGH") else cases


# Each chooses among the cases of one test that have the same marks.
TIERS = {"quick": _for_quick, "sanitizers": _for_sanitizers}


def _chosen(items, choose):
    groups = {}
    for item in items:
        marks = frozenset(mark.name for mark in item.iter_markers())
        groups.setdefault((item.path, item.originalname, marks), []).append(item)
    kept = {item for (_, _, marks), cases in groups.items() for item in choose(cases, marks)}
    return [item for item in items if item in kept]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: [*SLOW_FILES, item.path.name].index(item.path.name))
    if tier := config.getoption("--tier"):
        items[:] = _chosen(items, TIERS[tier])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def device(pytestconfig):
    """Its full name, such as opencl:0. If it is missing, the tests fail."""
    from support.programs import report

    wanted, listed = pytestconfig.getoption("--device"), report("run", "--list-devices")
    found = [each for each in listed["devices"] if wanted in (each["name"], each["name"].partition(":")[0])]
    assert found, f"there is no device {wanted}: {listed}"
    return found[0]["name"]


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

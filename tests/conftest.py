import pytest

pytest.register_assert_rewrite("support")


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

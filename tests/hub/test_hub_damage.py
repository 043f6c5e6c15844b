"""Blobs that were damaged in the cache, with their size and time unchanged."""

import os
import shutil
from pathlib import Path

import pytest

from support import tiny
from support.hub_server import ADDRESS, FOLDER, WEIGHTS, Answer
from support.programs import run

OFFLINE = {"HF_HUB_OFFLINE": "1"}
GGUF = "tiny.gguf"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tiny.llama().save(tmp_path_factory.mktemp("hub") / "tiny")
    run("convert", folder, "-o", folder / GGUF)
    return folder


def flip(path, at):
    status = path.stat()
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def quantized(model=ADDRESS, **options):
    run("quantize", model, "out.gguf", "F32", "--force", "--threads", 3, **options)
    return Path("out.gguf").read_bytes()


def refusal(model=ADDRESS, **options):
    last = run("quantize", model, "refused.gguf", "Q8_0", status=2, **options).stderr.splitlines()[-1]
    assert not Path("refused.gguf").exists()
    return last


def sums(hub, name=WEIGHTS):
    return FOLDER / ".ggufkit" / f"{hub.hash_of(name)}.xxh3"


@pytest.mark.parametrize(
    ("name", "at"),
    [
        (WEIGHTS, 20),
        ("config.json", -3),
        ("tokenizer.json", 5000),
        (GGUF, 1_000_000),
        (WEIGHTS, -4),
        (WEIGHTS, 999_999),
    ],
)
@pytest.mark.parametrize("is_known", [False, True], ids=["another program's", "read before"])
def test_damage_is_refused_offline_and_mended_online(hub, name, at, is_known):
    address = f"{ADDRESS}/{GGUF}" if name == GGUF else ADDRESS
    clean = quantized(address)
    if not is_known:
        shutil.rmtree(FOLDER / ".ggufkit")
    flip(hub.blob(name), at)
    last = refusal(address, env=OFFLINE)
    assert name in last and "damaged" in last and "unset HF_HUB_OFFLINE" in last
    hub.forget()
    assert quantized(address) == clean and hub.downloads() == [name]
    assert hub.blob(name).read_bytes() == hub.files[name]


def test_damage_with_a_hub_that_fails(hub):
    quantized()
    flip(hub.blob(WEIGHTS), -4)
    hub.tamper = lambda *_: Answer(503, headers={"Retry-After": "0"})
    assert "damaged" in refusal()


def test_a_file_that_is_mapped(hub):
    def generated(**options):
        return run("run", f"{ADDRESS}/{GGUF}", "-p", "Once", "-n", 8, "--temp", 0, **options)

    clean = generated().stdout
    flip(hub.blob(GGUF), -3000)
    assert "damaged" in generated(env=OFFLINE, status=2).stderr
    assert generated().stdout == clean and hub.blob(GGUF).read_bytes() == hub.files[GGUF]


@pytest.mark.parametrize("through", ["the snapshot", "another link", "a shared store"])
def test_a_snapshot_that_is_named_as_a_folder(hub, through):
    clean = quantized()
    folder = FOLDER / "snapshots" / hub.commit
    if through == "another link":
        Path("tiny").mkdir()
        for path in folder.iterdir():
            Path("tiny", path.name).symlink_to(path.absolute())
        folder = Path("tiny")
    if through == "a shared store":
        Path("cache/blobs/ee").mkdir(parents=True)
        hub.blob(WEIGHTS).rename(f"cache/blobs/ee/{'e' * 64}")
        hub.blob(WEIGHTS).symlink_to(f"../../blobs/ee/{'e' * 64}")
    hub.forget()
    assert quantized(folder) == clean
    flip(hub.blob(WEIGHTS), -4)
    assert "name the model by its hf:// address" in refusal(folder) and hub.requests == []
    assert quantized() == clean and quantized(folder) == clean


def test_a_cache_without_links(hub):
    clean = quantized()
    entry = FOLDER / "snapshots" / hub.commit / WEIGHTS
    hub.blob(WEIGHTS).replace(entry)
    flip(entry, -4)
    assert "damaged" in refusal(env=OFFLINE)
    assert quantized() == clean


@pytest.mark.parametrize("harm", ["flipped", "cut"])
def test_damaged_sums_are_made_again(hub, harm):
    clean, right = quantized(), sums(hub).read_bytes()
    if harm == "flipped":
        flip(sums(hub), 800)
    else:
        os.truncate(sums(hub), 80)
    assert quantized(env=OFFLINE) == clean and sums(hub).read_bytes() == right


def test_sums_for_a_cache_that_cannot_take_them(hub):
    clean = quantized()
    shutil.rmtree(FOLDER / ".ggufkit")
    (FOLDER / ".ggufkit").touch()
    assert quantized(env={"XDG_CACHE_HOME": str(FOLDER / ".ggufkit")}) == clean
    assert quantized() == clean and Path("home/.cache/ggufkit/sums", sums(hub).name).exists()
    flip(hub.blob(WEIGHTS), -4)
    assert "damaged" in refusal(env=OFFLINE)


def test_only_what_is_read_is_checked(hub):
    address = f"{ADDRESS}/{GGUF}"
    quantized(address)
    flip(hub.blob(GGUF), -4)
    run("inspect", address, env=OFFLINE)
    assert "damaged" in run("inspect", address, "--hash", env=OFFLINE, status=2).stderr
    sums(hub, GGUF).unlink()
    hub.forget()
    run("inspect", address)
    assert hub.downloads() == [] and not sums(hub, GGUF).exists()

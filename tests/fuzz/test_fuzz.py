"""Replays the fuzz targets' seeds, and every input with which one has found a fault. See scripts/fuzz."""

import subprocess
from pathlib import Path

import pytest

from fuzz import seeds
from support.programs import BUILD, ROOT


def replay(target, paths):
    """What became of each file."""
    line = [BUILD / "tests/replay", target, *paths]
    done = subprocess.run(line, capture_output=True, text=True, errors="replace", timeout=900)
    assert done.returncode == 0, done.stdout[-200:] + done.stderr
    return dict(row.split(": ", 1) for row in done.stdout.split("\n")[:-1])


@pytest.mark.parametrize("target", seeds.TARGETS)
def test_the_seeds_are_sound(target):
    """A seed that is refused leads the fuzzer nowhere."""
    paths = seeds.write(target, Path("seeds"))
    assert replay(target, paths) == {path.name: "taken" for path in paths}


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/fuzz/corpus").iterdir()), ids=lambda folder: folder.name)
def test_the_corpus(folder):
    paths = sorted(folder.iterdir())
    assert list(replay(folder.name, paths)) == [path.name for path in paths]

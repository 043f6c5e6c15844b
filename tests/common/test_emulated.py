"""The programs on CPUs that are not at hand, under qemu-user: 64-bit ARM, and x86 without AVX."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from support import tiny
from support.programs import BUILD, ROOT, report

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("dpkg"), reason="needs Debian on x86"),
]


class Machine(NamedTuple):
    emulator: list
    build: Path
    levels: str


ARM = ROOT / "build/arm"
MACHINES = {
    "graviton2": Machine([ARM / "run", "-cpu", "neoverse-n1"], ARM, "scalar neon neon+dotprod"),
    "graviton1": Machine([ARM / "run", "-cpu", "cortex-a72"], ARM, "scalar neon"),
    "nehalem": Machine(["qemu-x86_64", "-cpu", "Nehalem"], BUILD, "scalar"),
}


@pytest.fixture(scope="module", autouse=True)
def cross_compiled():
    subprocess.run([ROOT / "scripts/build-arm", "CFLAGS=-O1"], check=True)


def emulated(name, program, *arguments):
    machine = MACHINES[name]
    line = [*machine.emulator, machine.build / program, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, env=os.environ | {"GGUF_CPU": ""})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("harness", ["halves", "kernels", "products", "attention"])
def test_arm_kernels(harness):
    assert emulated("graviton2", f"tests/{harness}").startswith(f"levels: {MACHINES['graviton2'].levels}\n")


@pytest.mark.parametrize("name", ["graviton1", "nehalem"])
def test_an_old_cpu_gets_only_its_own_kernels(name):
    assert emulated(name, "tests/halves").startswith(f"levels: {MACHINES[name].levels}\n")


@pytest.mark.parametrize("name", MACHINES)
def test_plain_quantizing_gives_the_same_bytes(name):
    model = tiny.llama(num_hidden_layers=1, intermediate_size=256).save()
    chosen = ["attn_q=q3_k", "attn_k=iq3_s", "attn_output=iq4_xs", "ffn_up=q4_0", "ffn_gate=q8_0"]
    types = [word for choice in chosen for word in ("--tensor-type", choice)]
    report("quantize", *types, model, "here.gguf", "Q4_K_M")
    emulated(name, "bin/gguf-quantize", *types, model, "there.gguf", "Q4_K_M")
    assert Path("there.gguf").read_bytes() == Path("here.gguf").read_bytes()


@pytest.mark.parametrize("name", MACHINES)
def test_calibrating_and_running_agree(name):
    model = tiny.llama(**tiny.SMALL).save()
    job = ["Q4_0", "--calibrate", "--chunks", 1, "--verify", "--verify-chunks", 1]
    there = json.loads(emulated(name, "bin/gguf-quantize", model, "there.gguf", *job, "--json"))
    assert there["kld_mean"] == pytest.approx(report("quantize", model, "here.gguf", *job)["kld_mean"], rel=0.1)

    writing = ["there.gguf", "-p", "Once upon a time", "-n", 4, "--temp", 0]
    assert json.loads(emulated(name, "bin/gguf-run", *writing, "--json"))["tokens"] == report("run", *writing)["tokens"]

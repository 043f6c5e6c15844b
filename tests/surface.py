"""The public surface, one fact to a line. After adding to it, build and run: python3 tests/surface.py

That pins what is new in tests/surface.txt. It removes nothing: what has been released must stay."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("GGUFKIT_BUILD", ROOT / "build")).resolve()
PIN = ROOT / "tests/surface.txt"
KEPT = ROOT / "tests/kept"
MODEL, MIX = KEPT / "model", KEPT / "3/mix.gguf"
READING = ["-f", KEPT / "text.txt", "-c", 16, "--chunks", 1]
COMMANDS = [
    ["convert", MODEL, "-o", "converted.gguf"],
    ["imatrix", MODEL, *READING, "-o", "imatrix.gguf"],
    ["quantize", MODEL, "plain.gguf", "Q4_0", "--verify"],
    ["quantize", MODEL, "sized.gguf", "--size", "56K", *READING],
    ["inspect", MIX, "--tensors", "--stats", "--hash", "--memory", "--check"],
    ["diff", MIX, KEPT / "3/budget.gguf", "-f", KEPT / "text.txt", "--chunks", 1],
    ["edit", MIX, "-o", "edited.gguf", "--set", "general.name=edited"],
    ["run", MIX, "-p", "Hello", "-n", 2],
    ["perplexity", MIX, *READING, "--reference", MODEL],
    ["perplexity", MIX, "--chunks", 2, "--reference", MODEL, "--verify-long"],
    ["perplexity", MIX, "plain.gguf", *READING, "--reference", MODEL, "--worst", 1],
    ["perplexity", MIX, *READING, "--reference", MODEL, "--worst", 1],
    ["release", MODEL, "-o", "release", "--mixes", "Q8_0,Q4_0", *READING, "--dry-run"],
    ["release", MODEL, "-o", "release", "--mixes", "Q8_0,Q4_0", *READING, "--verify-chunks", 1],
    ["convert", MIX, "--to-hf", "-o", "restored"],
    ["imatrix", MODEL, *READING, "--rank-layers"],
    ["inspect", MIX, "--sha256", "--sha1"],
    ["run", MIX, "-p", "Hello", "-n", 2, "--top-probs", 1, "--profile"],
    ["run", MIX, "-p", "Hello", "-n", 4, "--draft", MIX],
    ["run", MIX, "-p", "Hello", "-p", "Bye", "-n", 2],
    ["run", MIX, "-p", "Hello", "--embed"],
]
# These write other JSON than that of --json.
NOT_REPORTS = ("convert/export/", "inspect/html/", "run/serve/")
NOT_REPORTS += ("quant/cli/gguf-release/state", "quant/cli/gguf-release/stored")


def output(*line: object, folder: str | None = None) -> str:
    done = subprocess.run(list(map(str, line)), cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        raise RuntimeError(done.stderr)
    return done.stdout


def symbols(library: Path) -> set[str]:
    table = "--extern-only" if library.suffix == ".a" else "--dynamic"
    return set(re.findall(r"^\w+ \w (\S+)$", output("nm", table, "--defined-only", library), re.MULTILINE))


def library() -> Iterator[str]:
    for shared in (BUILD / "public").glob("libgguf.so.*"):
        yield f"soname {shared.name}"
        yield from (f"symbol {name}" for name in symbols(shared))
    code = re.sub(r"/\*.*?\*/|#ifdef.*?#endif|#[^\n]*", "", (ROOT / "libgguf/public/ggufkit.h").read_text(), flags=re.S)
    for statement in filter(None, (" ".join(part.split()) for part in code.split(";"))):
        if statement.startswith("enum"):
            yield from (f"constant {constant}" for constant in re.findall(r"\w+ = \w+", statement))
        else:
            yield f"declaration {statement}"


def flags() -> Iterator[str]:
    for program in (BUILD / "bin").glob("gguf-*"):
        options = output(program, "--help").partition("\nOptions:\n")[2].partition("\nExamples:\n")[0]
        for names, value in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)(?: (\S+))?", options, re.MULTILINE):
            for name in names.split(", "):
                for choice in value.split("|") if "|" in value else ["VALUE" if value else ""]:
                    yield f"flag {program.name} {name} {choice}".rstrip()


def paths_in(value: object, path: str = "") -> Iterator[str]:
    """A name with a dot is a key or a tensor of the model. Which operations a profile has depends on the run."""
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, f"{path}[]")
    elif isinstance(value, dict):
        for name, member in value.items():
            if "." not in name and not path.endswith(".operations"):
                yield f"{path}.{name}"
                yield from paths_in(member, f"{path}.{name}")


def json_keys() -> Iterator[str]:
    """Where the usual commands put each key; and, from the sources, the names that any option may add."""
    with tempfile.TemporaryDirectory() as folder:
        for program, *arguments in COMMANDS:
            report = json.loads(output(BUILD / f"bin/gguf-{program}", *arguments, "--json", folder=folder))
            yield from (f"json gguf-{program} {path}" for path in paths_in(report))
    for source in (
        path for top in ("convert", "imatrix", "inspect", "quant", "run") for path in (ROOT / top).rglob("*.c")
    ):
        if not str(source.relative_to(ROOT)).startswith(NOT_REPORTS):
            names = re.findall(r'\bjson_(?:put|begin)_\w+\([^,()]+,\s*"(\w+)"', source.read_text())
            yield from (f"json-name {name}" for name in names)


def present() -> set[str]:
    return {*library(), *flags(), *json_keys()}


def pinned() -> set[str]:
    return set(PIN.read_text().splitlines())


if __name__ == "__main__":
    now, before = present(), pinned()
    PIN.write_text("".join(f"{line}\n" for line in sorted(now | before)))
    print(f"{len(now - before)} added", *(f"gone: {line}" for line in sorted(before - now)), sep="\n")

"""What the jobs of scripts/bench share: their settings, their inputs, and the ways to run each program."""

import json
import math
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from bench_runs import (
    MIB,
    Command,
    Result,
    Run,
    Table,
    in_turn,
    measure,
    one_after_another,
    program,
    read_into_page_cache,
)

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("GGUFKIT_BUILD", ROOT / "build"))
TEXT = ROOT / "imatrix/texts/calibration.txt"
PROMPT_TOKENS, DECODED_TOKENS, CHUNKS = 512, 64, 2


def ours(name: str) -> Path:
    return program(BUILD / "bin" / f"gguf-{name}", "run make all unit first")


def made_once(path: Path, command: Command) -> Path:
    """Our programs name a file only when it is complete, so one that exists can be trusted."""
    if not path.exists():
        measure([*command, "-o", path])
    return path


def copy_and_flush(source: Path, folder: Path) -> Run:
    read_into_page_cache(source)
    os.sync()
    start = time.perf_counter()
    with source.open("rb", 0) as reading, tempfile.TemporaryFile(dir=folder, buffering=0) as writing:
        buffer = memoryview(bytearray(MIB))
        while size := reading.readinto(buffer):
            writing.write(buffer[:size])
        os.fsync(writing.fileno())
        return Run(time.perf_counter() - start)


def measure_limits(threads: int) -> dict[str, float]:
    harness = program(BUILD / "tests/kernels", "run make unit first")
    return dict(json.loads(measure([harness, "--limits", threads]).output))


@dataclass
class Bench:
    model: str
    whole: Path  # The model as a GGUF.
    whole_stem: Path  # Of the inputs that are made from it.
    layers: int | None  # The jobs run on the first so many,
    slow_layers: int | None  # and those beside llama-quantize on these.
    given_imatrix: Path | None
    peers: dict[str, Path]  # The folders of their programs, with llama.cpp first.
    before: Path | None  # That of another build of ggufkit.
    types: list[str]
    draft: str
    vision: str
    chunks: int  # Of a calibration.
    threads: int
    rounds: int
    patience: float
    device: str
    table: Table
    encodings: dict[tuple[Path, str], Run] = field(default_factory=dict)  # llama-quantize's runs.

    @cached_property
    def depth(self) -> int:
        keys = json.loads(measure([ours("inspect"), self.whole, "--json"]).output)["metadata"]
        return int(keys[f"{keys['general.architecture']}.block_count"])

    @cached_property
    def is_cut(self) -> bool:
        return self.layers is not None and self.layers < self.depth

    @property
    def stem(self) -> Path:
        return Path(f"{self.whole_stem}-first-{self.layers}") if self.is_cut else self.whole_stem

    @cached_property
    def source(self) -> Path:
        if not self.is_cut:
            return self.whole
        pruning: Command = [ours("quantize"), self.whole, "COPY", "--prune-layers", f"{self.layers}-{self.depth - 1}"]
        return made_once(Path(f"{self.stem}.gguf"), pruning)

    def cut_to(self, layers: int | None) -> "Bench":
        return replace(self, layers=layers)

    def for_slow_peers(self) -> tuple["Bench", str]:
        """With the words that say so, if that is another cut."""
        cut = self.cut_to(self.slow_layers or self.layers)
        return cut, f", {cut.layers} layers" if cut.stem != self.stem else ""

    def in_turn(self, contenders: Sequence[Callable[[], Result]]) -> list[list[Result]]:
        return in_turn(self.rounds, self.patience, contenders)

    def on_device(self, name: str) -> Command:
        return [ours(name), "--device", self.device]

    def llama(self, name: str) -> Path:
        return program(self.peers["llama.cpp"] / f"llama-{name}", "build it in LLAMA_BIN")

    @cached_property
    def imatrix(self) -> Path:
        """How long quantizing takes does not depend on how good it is."""
        making: Command = [ours("imatrix"), self.source, "--chunks", CHUNKS]
        return self.given_imatrix or made_once(Path(f"{self.stem}-imatrix.gguf"), making)

    def quantized(self, mix: str) -> Path:
        weighing: Command = ["--imatrix", self.imatrix] if mix.startswith("IQ") else []
        return made_once(Path(f"{self.stem}-{mix}.gguf"), [ours("quantize"), self.source, mix, *weighing])

    @cached_property
    def limits(self) -> dict[str, float]:
        """In billions a second. The peaks are known only for x86."""
        return measure_limits(self.threads)

    @cached_property
    def copy_seconds(self) -> float:
        return copy_and_flush(self.source, self.stem.parent).value

    @cached_property
    def layer_weights(self) -> int:
        tensors = json.loads(measure([ours("inspect"), self.source, "--json"]).output)["tensors"]
        return sum(math.prod(tensor["shape"]) for tensor in tensors if tensor["name"].startswith("blk."))

    def fraction(self, per_second: float, limit: str, label: str) -> str:
        is_known = limit in self.limits and self.device == "cpu"
        return f"{per_second / 1e9 / self.limits[limit]:.0%} of {label}" if is_known else ""

    def writing(self, *commands: Command) -> Run:
        """Runs the commands, with OUT for a file that is thrown away, and adds their times up."""
        with tempfile.TemporaryDirectory(dir=self.stem.parent) as folder:
            runs = []
            for command in commands:
                inputs = [word for word in command[1:] if isinstance(word, Path) and word.is_file()]
                words = [Path(folder) / "out.gguf" if word == "OUT" else word for word in command]
                runs.append(measure(words, inputs))
        return one_after_another(*runs)

    def quantizing(self, quantizer: Path, mix: str, threads: int) -> Run:
        return self.writing([quantizer, "--imatrix", self.imatrix, self.source, "OUT", mix, threads])

    def their_quantizing(self, mix: str) -> Run:
        """llama.cpp's encoders are plain C in any build, and slow, so one run serves every comparison."""
        if (self.source, mix) not in self.encodings:
            self.encodings[self.source, mix] = self.quantizing(self.llama("quantize"), mix, self.threads)
        return self.encodings[self.source, mix]

    def calibrating(self, quantizer: Command, model: Path, mix: str, *options: str | int) -> Run:
        """In words that every release knows."""
        return self.writing([*quantizer, model, "OUT", mix, "-f", TEXT, "--no-fold", "-t", self.threads, *options])

    def our_rate(self, path: Path, key: str, threads: int, *options: str | int | Path) -> Run:
        command = [*self.on_device("run"), path, "-t", threads, "--temp", 0, "--json", *options]
        return Run(json.loads(measure(command, [path]).output)[key])

    def our_prompt(self, path: Path, threads: int) -> Run:
        tokens = ",".join(map(str, range(1000, 1000 + PROMPT_TOKENS)))
        return self.our_rate(path, "prompt_per_second", threads, "--tokens", tokens, "-n", 1)

    def our_decoding(self, path: Path, *options: str | int | Path) -> Run:
        return self.our_rate(path, "tokens_per_second", self.threads, "-n", DECODED_TOKENS, *options)

    def their_rate(self, folder: Path, path: Path, prompt: int, decoded: int) -> Run:
        bench = program(folder / "llama-bench", "build it")
        command: Command = [bench, "-m", path, "-t", self.threads, "-p", prompt, "-n", decoded, "-r", 1, "-o", "json"]
        output = measure(command, [path]).output
        return Run(json.loads(output[output.index("[\n") :])[0]["avg_ts"])

"""The jobs of scripts/bench. Each prints its rows."""

import hashlib
import json
import math
import os
import shutil
import struct
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from bench_runs import MIB, Command, Run, in_turn, measure, middle, print_comparison, program, read_into_page_cache

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("GGUFKIT_BUILD", ROOT / "build"))
TEXT = ROOT / "imatrix/texts/calibration.txt"
RUN_TYPES = ["Q4_0", "Q4_K_M", "Q8_0"]
PROMPT_TOKENS, DECODED_TOKENS, CHUNKS = 512, 32, 2
PICTURE_SIZE = 2048, 512
STORIES = [
    f"Here is the long story of {subject}. It begins"
    for subject in ["Rome", "the bicycle", "tea", "the Moon", "chess", "a lighthouse", "paper", "the piano"]
]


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
    source: Path  # The model as a GGUF.
    stem: Path  # Of the inputs that are made.
    given_imatrix: Path | None
    peers: dict[str, Path]  # The folders of their programs, with llama.cpp first.
    types: list[str]
    draft: str
    vision: str
    threads: int
    rounds: int
    device: str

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
        return made_once(Path(f"{self.stem}-{mix}.gguf"), [ours("quantize"), self.source, mix])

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

    def writing(self, *commands: Command, **environment: str) -> Run:
        """Runs the commands, with OUT for a file that is thrown away, and adds their times up."""
        with tempfile.TemporaryDirectory(dir=self.stem.parent) as folder:
            runs = []
            for command in commands:
                inputs = [word for word in command[1:] if isinstance(word, Path)]
                words = [Path(folder) / "out.gguf" if word == "OUT" else word for word in command]
                runs.append(measure(words, inputs, **environment))
        cpu_seconds = sum(run.cpu_seconds for run in runs)
        return Run(sum(run.value for run in runs), max(run.peak_bytes for run in runs), cpu_seconds=cpu_seconds)

    def quantizing(self, quantizer: Path, mix: str, threads: int, **environment: str) -> Run:
        return self.writing([quantizer, "--imatrix", self.imatrix, self.source, "OUT", mix, threads], **environment)

    def our_rate(self, path: Path, key: str, threads: int, *options: str | int | Path) -> Run:
        command = [*self.on_device("run"), path, "-t", threads, "--temp", 0, "--json", *options]
        return Run(json.loads(measure(command, [path]).output)[key])

    def our_prompt(self, path: Path, threads: int) -> Run:
        tokens = ",".join(map(str, range(1000, 1000 + PROMPT_TOKENS)))
        return self.our_rate(path, "prompt_per_second", threads, "--tokens", tokens, "-n", 1)

    def our_decoding(self, path: Path, *options: str | Path) -> Run:
        return self.our_rate(path, "tokens_per_second", self.threads, "-n", DECODED_TOKENS, *options)

    def their_rate(self, folder: Path, path: Path, prompt: int, decoded: int) -> Run:
        bench = program(folder / "llama-bench", "build it")
        command: Command = [bench, "-m", path, "-t", self.threads, "-p", prompt, "-n", decoded, "-r", 1, "-o", "json"]
        output = measure(command, [path]).output
        return Run(json.loads(output[output.index("[\n") :])[0]["avg_ts"])


def convert(b: Bench) -> None:
    def converting() -> Run:
        return b.writing([ours("convert"), b.model, "--outtype", "bf16", "-t", b.threads, "-o", "OUT"])

    converting()  # Brings the checkpoint into memory.
    own, copies = in_turn(b.rounds, [converting, partial(copy_and_flush, b.source, b.stem.parent)])
    print_comparison("Convert to BF16", "s", own, "a copy, flushed", copies)


def quantize(b: Bench) -> None:
    """llama.cpp's encoders are plain C in any build, so one run of them serves beside both of ours."""
    caps = {"": {}, ", capped to AVX2": {"GGUF_CPU": "avx2"}} if "avx512" in str(b.limits["level"]) else {"": {}}
    for mix in b.types:
        contenders = [partial(b.quantizing, ours("quantize"), mix, b.threads, **cap) for cap in caps.values()]
        *own, theirs = in_turn(b.rounds, [*contenders, partial(b.quantizing, b.llama("quantize"), mix, b.threads)])
        for label, runs in zip(caps, own, strict=True):
            fraction = f"{b.copy_seconds / middle(runs):.0%} of a copy"
            print_comparison(f"Quantize to {mix}{label}", "s", runs, "llama.cpp", theirs, fraction)


def put_in_hub_cache(source: Path, repository: Path) -> tuple[Path, Path]:
    """The file as a blob in a snapshot, and under a plain name. Both are the same pages of memory."""
    plain, entry = repository / "model.gguf", repository / "snapshots/main/model.gguf"
    entry.parent.mkdir(parents=True)
    (repository / "blobs").mkdir()
    shutil.copyfile(source, plain)
    digest = hashlib.sha256()
    with plain.open("rb") as file:
        while piece := file.read(MIB):
            digest.update(piece)
    os.link(plain, repository / "blobs" / digest.hexdigest())
    entry.symlink_to(f"../../blobs/{digest.hexdigest()}")
    return entry, plain


def print_cpu_times(own: list[Run], name: str, theirs: list[Run]) -> None:
    own, theirs = ([Run(run.cpu_seconds) for run in runs] for runs in (own, theirs))
    print_comparison("The same in CPU time", "s", own, name, theirs)


def checksums(b: Bench) -> None:
    """Q8_0 is the quickest type, so it shows the cost most."""

    def quantizing(path: Path, mix: str) -> Run:
        """The sums go to the temporary folder, so that the first read finds none."""
        return b.writing(["env", f"XDG_CACHE_HOME={folder}", ours("quantize"), path, "OUT", mix, b.threads])

    with tempfile.TemporaryDirectory(dir=b.stem.parent) as folder:
        paths = put_in_hub_cache(b.source, Path(folder))
        first, unchecked = ([quantizing(path, "Q8_0")] for path in paths)
        print_comparison("Quantize a cached blob to Q8_0, first read", "s", first, "a plain file", unchecked)
        for mix in ["Q8_0", "Q4_K_M"]:
            checked, plain = in_turn(b.rounds, [partial(quantizing, path, mix) for path in paths])
            print_comparison(f"Quantize a cached blob to {mix}", "s", checked, "a plain file", plain)
            print_cpu_times(checked, "a plain file", plain)


def beside_peers(b: Bench, job: str, own: list[Run], theirs: list[list[Run]], fraction: str) -> None:
    for i, (name, runs) in enumerate(zip(b.peers, theirs, strict=True)):
        print_comparison(job, "tokens/s", own, name, runs, "" if i else fraction)


def prompt(b: Bench) -> None:
    for mix in RUN_TYPES:
        path = b.quantized(mix)
        peers = [partial(b.their_rate, folder, path, PROMPT_TOKENS, 0) for folder in b.peers.values()]
        own, *theirs = in_turn(b.rounds, [partial(b.our_prompt, path, b.threads), *peers])
        fraction = b.fraction(2 * b.layer_weights * middle(own), "byte_operations", "multiply-adds")
        beside_peers(b, f"Prompt, {mix}", own, theirs, fraction)


def decode(b: Bench) -> None:
    for mix in RUN_TYPES:
        path = b.quantized(mix)
        peers = [partial(b.their_rate, folder, path, 0, DECODED_TOKENS) for folder in b.peers.values()]
        own, *theirs = in_turn(b.rounds, [partial(b.our_decoding, path, "-p", STORIES[0]), *peers])
        beside_peers(
            b, f"Decode, {mix}", own, theirs, b.fraction(path.stat().st_size * middle(own), "bytes_read", "memory")
        )


def imatrix(b: Bench) -> None:
    options: Command = ["-m", b.source, "-f", TEXT, "--chunks", CHUNKS, "-t", b.threads, "-o", "OUT"]
    commands: list[Command] = [[*b.on_device("imatrix"), *options], [b.llama("imatrix"), *options, "--no-ppl"]]
    own, theirs = in_turn(b.rounds, [partial(b.writing, command) for command in commands])
    print_comparison(f"imatrix of {CHUNKS} chunks", "s", own, "llama.cpp", theirs)


def kld(b: Bench) -> None:
    path, perplexity = b.quantized("Q4_K_M"), b.llama("perplexity")
    text: Command = ["-f", TEXT, "--chunks", CHUNKS, "-t", b.threads]
    passes: list[Command] = [
        [perplexity, "-m", b.source, *text, "--kl-divergence-base", "OUT"],
        [perplexity, "-m", path, "-t", b.threads, "--kl-divergence-base", "OUT", "--kl-divergence"],
    ]
    one_pass: Command = [*b.on_device("perplexity"), path, "--reference", b.source, *text]
    own, theirs = in_turn(b.rounds, [partial(b.writing, one_pass), partial(b.writing, *passes)])
    print_comparison(f"KLD of Q4_K_M on {CHUNKS} chunks", "s", own, "llama.cpp", theirs)


def scaling(b: Bench) -> None:
    def peak(threads: int) -> Run:
        return Run(measure_limits(threads)["float_operations"])

    jobs: dict[tuple[str, str], Callable[[int], Run]] = {
        ("Quantize to Q4_K_M", "s"): partial(b.quantizing, ours("quantize"), "Q4_K_M"),
        ("Prompt, Q4_K_M", "tokens/s"): partial(b.our_prompt, b.quantized("Q4_K_M")),
    }
    if "float_operations" in b.limits:
        jobs["Bare multiply-adds", "GFLOP/s"] = peak
    for (job, unit), run in jobs.items():
        many, one = in_turn(b.rounds, [partial(run, b.threads), partial(run, 1)])
        print_comparison(job, unit, many, "one thread", one)


def batch(b: Bench) -> None:
    prompts = [word for story in STORIES for word in ("-p", story)]
    for mix in RUN_TYPES:
        path = b.quantized(mix)
        contenders = [partial(b.our_decoding, path, *prompts), partial(b.our_decoding, path, *prompts[:2])]
        many, one = in_turn(b.rounds, contenders)
        print_comparison(f"Decode {len(STORIES)} prompts, {mix}", "tokens/s", many, "one prompt", one)


def draft(b: Bench) -> None:
    name = Path(b.draft).name
    small = made_once(b.stem.with_name(f"{name}-Q8_0.gguf"), [ours("quantize"), b.draft, "Q8_0"])
    for mix in ["Q4_K_M", "Q8_0"]:
        plain = partial(b.our_decoding, b.quantized(mix), "-p", STORIES[0], "-n", "128")
        drafted, alone = in_turn(b.rounds, [partial(plain, "--draft", small), plain])
        print_comparison(f"Decode with a draft, {mix}", "tokens/s", drafted, "no draft", alone)


def write_picture(path: Path, width: int, height: int) -> None:
    """A grey PNG of stripes."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = struct.pack(">II5B", width, height, 8, 0, 0, 0, 0)
    lines = (b"\0" + bytes(x % 256 for x in range(width))) * height
    chunks = [chunk(b"IHDR", head), chunk(b"IDAT", zlib.compress(lines)), chunk(b"IEND", b"")]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def image(b: Bench) -> None:
    """From a picture to the first token of the reply. Both programs cut one of this size into the same tiles."""
    stem = b.stem.with_name(Path(b.vision).name)
    text = made_once(Path(f"{stem}-Q8_0.gguf"), [ours("convert"), b.vision, "--outtype", "q8_0"])
    write_picture(picture := b.stem.with_name("picture.png"), *PICTURE_SIZE)
    for kind in ["F16", "Q8_0"]:
        converting: Command = [ours("convert"), b.vision, "--mmproj", "--outtype", kind.lower()]
        projector = made_once(Path(f"{stem}-mmproj-{kind}.gguf"), converting)
        options: Command = ["-m", text, "--mmproj", projector, "--image", picture, "-p", "Describe it.", "-n", 1]
        commands: list[Command] = [[*b.on_device("run"), *options], [b.llama("mtmd-cli"), *options, "--no-warmup"]]
        own, theirs = in_turn(b.rounds, [partial(b.writing, [*command, "-t", b.threads]) for command in commands])
        print_comparison(f"An image, with a projector in {kind}", "s", own, "llama.cpp", theirs)
        print_cpu_times(own, "llama.cpp", theirs)


JOBS = {
    job.__name__: job
    for job in [convert, quantize, checksums, prompt, decode, image, imatrix, kld, scaling, batch, draft]
}

"""The jobs of scripts/bench. Each adds its rows to the table."""

import hashlib
import json
import math
import os
import shutil
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from bench_runs import (
    MIB,
    Command,
    Run,
    Table,
    in_cpu_time,
    in_turn,
    measure,
    middle,
    one_after_another,
    program,
    read_into_page_cache,
)

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("GGUFKIT_BUILD", ROOT / "build"))
TEXT = ROOT / "imatrix/texts/calibration.txt"
RUN_TYPES = ["Q4_0", "Q4_K_M", "Q8_0"]
DECODED_TYPES = [*RUN_TYPES, "IQ4_XS", "IQ3_S", "IQ2_M"]
PROMPT_TOKENS, DECODED_TOKENS, CHUNKS, MANY_THREADS = 512, 64, 2, 64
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

    def in_turn(self, contenders: Sequence[Callable[[], Run]]) -> list[list[Run]]:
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


def convert(b: Bench) -> None:
    def converting() -> Run:
        return b.writing([ours("convert"), b.model, "--outtype", "bf16", "-t", b.threads, "-o", "OUT"])

    converting()  # Brings the checkpoint into memory.
    own, copies = b.in_turn([converting, partial(copy_and_flush, b.source, b.stem.parent)])
    b.table.add("Convert to BF16", "s", own, "a copy, flushed", copies)


def quantize(b: Bench) -> None:
    b, cut = b.for_slow_peers()
    for mix in b.types:
        contenders = [partial(b.quantizing, ours("quantize"), mix, b.threads), partial(b.their_quantizing, mix)]
        own, theirs = b.in_turn(contenders)
        fraction = f"{b.copy_seconds / middle(own):.0%} of a copy"
        b.table.add(f"Quantize to {mix}{cut}", "s", own, "llama.cpp", theirs, fraction)


def fast(b: Bench) -> None:
    b, cut = b.for_slow_peers()
    text: Command = ["-f", TEXT, "--chunks", b.chunks, "-t", b.threads]
    gathering = b.writing([b.llama("imatrix"), "-m", b.source, *text, "-o", "OUT", "--no-ppl"])
    for mix in b.types:
        (own,) = b.in_turn([partial(b.calibrating, b.on_device("quantize"), b.source, mix, "--effort", "fast")])
        theirs = in_cpu_time([one_after_another(gathering, b.their_quantizing(mix))])
        name = f"llama-imatrix of {b.chunks} chunks, and llama-quantize"
        b.table.add(f"`--effort fast`, {mix}{cut}", "CPU-s", in_cpu_time(own), name, theirs)


def beside_before(b: Bench, job: str, model: Path) -> None:
    """Without another build, ours runs beside itself at its best effort."""
    own = b.on_device("quantize")
    name, other = "`--effort best`", [*own, "--effort", "best"]
    if b.before:
        name, other = "another build", [program(b.before / "gguf-quantize", "build it")]
    contenders = [partial(b.calibrating, each, model, b.types[0], "--chunks", b.chunks) for each in (own, other)]
    runs, theirs = map(in_cpu_time, b.in_turn(contenders))
    b.table.add(f"{job}, {b.types[0]}, {b.chunks} chunks", "CPU-s", runs, name, theirs)


def calibration(b: Bench) -> None:
    beside_before(b, "Calibrate", b.source)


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


def add_both_times(b: Bench, job: str, own: list[Run], name: str, theirs: list[Run]) -> None:
    b.table.add(job, "s", own, name, theirs)
    b.table.add(f"{job}, in CPU time", "CPU-s", in_cpu_time(own), name, in_cpu_time(theirs))


def checksums(b: Bench) -> None:
    """Q8_0 is the quickest type, so it shows the cost most."""

    def quantizing(path: Path, mix: str) -> Run:
        """The sums go to the temporary folder, so that the first read finds none."""
        return b.writing(["env", f"XDG_CACHE_HOME={folder}", ours("quantize"), path, "OUT", mix, b.threads])

    with tempfile.TemporaryDirectory(dir=b.stem.parent) as folder:
        paths = put_in_hub_cache(b.source, Path(folder))
        first, unchecked = ([quantizing(path, "Q8_0")] for path in paths)
        b.table.add("Quantize a cached blob to Q8_0, first read", "s", first, "a plain file", unchecked)
        for mix in ["Q8_0", "Q4_K_M"]:
            checked, plain = b.in_turn([partial(quantizing, path, mix) for path in paths])
            add_both_times(b, f"Quantize a cached blob to {mix}", checked, "a plain file", plain)


def beside_peers(b: Bench, job: str, own: list[Run], theirs: list[list[Run]], fraction: str) -> None:
    for i, (name, runs) in enumerate(zip(b.peers, theirs, strict=True)):
        b.table.add(job, "tokens/s", own, name, runs, "" if i else fraction)


def prompt(b: Bench) -> None:
    for mix in RUN_TYPES:
        path = b.quantized(mix)
        peers = [partial(b.their_rate, folder, path, PROMPT_TOKENS, 0) for folder in b.peers.values()]
        own, *theirs = b.in_turn([partial(b.our_prompt, path, b.threads), *peers])
        fraction = b.fraction(2 * b.layer_weights * middle(own), "byte_operations", "multiply-adds")
        beside_peers(b, f"Prompt, {mix}", own, theirs, fraction)


def decode(b: Bench) -> None:
    for mix in DECODED_TYPES:
        path = b.quantized(mix)
        peers = [partial(b.their_rate, folder, path, 0, DECODED_TOKENS) for folder in b.peers.values()]
        own, *theirs = b.in_turn([partial(b.our_decoding, path, "-p", STORIES[0]), *peers])
        beside_peers(
            b, f"Decode, {mix}", own, theirs, b.fraction(path.stat().st_size * middle(own), "bytes_read", "memory")
        )


def imatrix(b: Bench) -> None:
    options: Command = ["-m", b.source, "-f", TEXT, "--chunks", CHUNKS, "-t", b.threads, "-o", "OUT"]
    commands: list[Command] = [[*b.on_device("imatrix"), *options], [b.llama("imatrix"), *options, "--no-ppl"]]
    own, theirs = b.in_turn([partial(b.writing, command) for command in commands])
    b.table.add(f"imatrix of {CHUNKS} chunks", "s", own, "llama.cpp", theirs)


def kld(b: Bench) -> None:
    path, perplexity = b.quantized("Q4_K_M"), b.llama("perplexity")
    text: Command = ["-f", TEXT, "--chunks", CHUNKS, "-t", b.threads]
    passes: list[Command] = [
        [perplexity, "-m", b.source, *text, "--kl-divergence-base", "OUT"],
        [perplexity, "-m", path, "-t", b.threads, "--kl-divergence-base", "OUT", "--kl-divergence"],
    ]
    one_pass: Command = [*b.on_device("perplexity"), path, "--reference", b.source, *text]
    own, theirs = b.in_turn([partial(b.writing, one_pass), partial(b.writing, *passes)])
    b.table.add(f"KLD of Q4_K_M on {CHUNKS} chunks", "s", own, "llama.cpp", theirs)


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
        many, one = b.in_turn([partial(run, b.threads), partial(run, 1)])
        b.table.add(job, unit, many, "one thread", one)


def threads(b: Bench) -> None:
    path = b.quantized("Q4_K_M")
    calibrating = partial(b.calibrating, b.on_device("quantize"), b.source, "Q4_K_M", "--chunks", CHUNKS, "-t")
    jobs: dict[tuple[str, str], Callable[[int], Run]] = {
        ("Decode", "tokens/s"): partial(b.our_decoding, path, "-p", STORIES[0], "-t"),
        ("Prompt", "tokens/s"): partial(b.our_prompt, path),
        (f"Calibrate on {CHUNKS} chunks", "s"): calibrating,
    }
    for (job, unit), run in jobs.items():
        many, usual = b.in_turn([partial(run, MANY_THREADS), partial(run, b.threads)])
        b.table.add(f"{job} with `-t {MANY_THREADS}`, Q4_K_M", unit, many, f"`-t {b.threads}`", usual)


def batch(b: Bench) -> None:
    prompts = [word for story in STORIES for word in ("-p", story)]
    for mix in RUN_TYPES:
        path = b.quantized(mix)
        contenders = [partial(b.our_decoding, path, *prompts), partial(b.our_decoding, path, *prompts[:2])]
        many, one = b.in_turn(contenders)
        b.table.add(f"Decode {len(STORIES)} prompts, {mix}", "tokens/s", many, "one prompt", one)


def draft(b: Bench) -> None:
    """Some layers alone would write nothing that a draft could guess."""
    b, cut = b.cut_to(None), ", all layers" if b.is_cut else ""
    name = Path(b.draft).name
    small = made_once(b.stem.with_name(f"{name}-Q8_0.gguf"), [ours("quantize"), b.draft, "Q8_0"])
    for mix in ["Q4_K_M", "Q8_0"]:
        plain = partial(b.our_decoding, b.quantized(mix), "-p", STORIES[0], "-n", "128")
        drafted, alone = b.in_turn([partial(plain, "--draft", small), plain])
        b.table.add(f"Decode with a draft, {mix}{cut}", "tokens/s", drafted, "no draft", alone)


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
        own, theirs = b.in_turn([partial(b.writing, [*command, "-t", b.threads]) for command in commands])
        add_both_times(b, f"An image, with a projector in {kind}", own, "llama.cpp", theirs)


BESIDE_OTHERS = [quantize, calibration, fast, prompt, decode, image, imatrix, kld]
JOBS = {job.__name__: job for job in [convert, checksums, *BESIDE_OTHERS, scaling, threads, batch, draft]}

"""The jobs of scripts/bench. Each adds its rows to the table."""

import hashlib
import os
import shutil
import struct
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench_runs import (
    MIB,
    Command,
    Run,
    in_cpu_time,
    middle,
    one_after_another,
    program,
)
from bench_serving import serve_chats
from bench_setup import (
    CHUNKS,
    DECODED_TOKENS,
    PROMPT_TOKENS,
    TEXT,
    Bench,
    copy_and_flush,
    made_once,
    measure_limits,
    ours,
)

RUN_TYPES = ["Q4_0", "Q4_K_M", "Q8_0"]
DECODED_TYPES = [*RUN_TYPES, "IQ4_XS", "IQ3_S", "IQ2_M"]
MANY_THREADS = 64
PICTURE_SIZE = 2048, 512
STORIES = [
    f"Here is the long story of {subject}. It begins"
    for subject in ["Rome", "the bicycle", "tea", "the Moon", "chess", "a lighthouse", "paper", "the piano"]
]


def convert(b: Bench) -> None:
    def converting() -> Run:
        return b.writing([ours("convert"), b.model, "--outtype", "bf16", "-t", b.threads, "-o", "OUT"])

    converting()  # Brings the checkpoint into memory.
    contenders: list[Callable[[], Run]] = [converting, partial(copy_and_flush, b.source, b.stem.parent)]
    own, copies = b.in_turn(contenders)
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


def serve(b: Bench) -> None:
    """Both servers have eight slots, and clients that each ask again as soon as they have their answer."""
    options: Command = ["-m", b.quantized("Q4_K_M"), "-t", b.threads, "--parallel", 8, "-c", 8192]
    commands: list[Command] = [[*b.on_device("serve"), *options], [b.llama("server"), *options]]
    for clients in (8, 1):
        own, theirs = b.in_turn([partial(serve_chats, command, clients) for command in commands])
        whom = f"{clients} client{'s' * (clients > 1)}, Q4_K_M"
        for figure, (job, unit) in enumerate([(f"Serve {whom}", "tokens/s"), (f"First token for {whom}", "ms")]):
            b.table.add(job, unit, [Run(one[figure]) for one in own], "llama.cpp", [Run(one[figure]) for one in theirs])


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


AGAIN_WITH_AVX2 = [quantize, calibration, prompt, decode, imatrix, kld]
JOBS = {
    job.__name__: job
    for job in [convert, checksums, *AGAIN_WITH_AVX2, fast, image, scaling, threads, batch, draft, serve]
}

"""Runs programs in turn for scripts/bench, and prints what they measured as rows of a Markdown table."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

MIB = 1 << 20

Command = Sequence[str | int | Path]


class Run(NamedTuple):
    value: float  # Seconds, or a rate.
    peak_bytes: int = 0
    output: str = ""
    cpu_seconds: float = 0
    user_seconds: float = 0


def fail(message: str) -> NoReturn:
    print(f"scripts/bench: error: {message}", file=sys.stderr)
    sys.exit(2)


def program(path: Path, remedy: str) -> Path:
    if not os.access(path, os.X_OK):
        fail(f"there is no program {path}; {remedy}")
    return path


def read_into_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(MIB):
            pass


def measure(command: Command, inputs: Sequence[Path] = (), **environment: str) -> Run:
    """The seconds of the whole process, with its inputs in memory and no earlier writes under way."""
    words = [str(word) for word in command]
    for path in inputs:
        read_into_page_cache(path)
    os.sync()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=log, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode:
            ending = log.read()[-2000:].decode(errors="replace")
            fail(f"{shlex.join(words)} ended with status {process.returncode}:\n{ending}")
        print(f"scripts/bench: {seconds:.2f} s: {shlex.join(words)[:200]}", file=sys.stderr)
        # A child starts as a copy of this script, so no peak reads lower than the script's own 20 MiB or so.
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        printed = output.read().decode(errors="replace")
        return Run(seconds, peak, printed, usage.ru_utime + usage.ru_stime, usage.ru_utime)


def in_turn(rounds: int, contenders: Sequence[Callable[[], Run]]) -> list[list[Run]]:
    """The runs of each contender. Those of one round met about the same load on the machine."""
    by_round = [[contender() for contender in contenders] for _ in range(rounds)]
    return [list(runs) for runs in zip(*by_round, strict=True)]


def middle(runs: Sequence[Run]) -> float:
    return statistics.median(run.value for run in runs)


def ratio(above: Sequence[Run], below: Sequence[Run]) -> str:
    ratios = [a.value / b.value for a, b in zip(above, below, strict=True)]
    median = f"**{statistics.median(ratios):.2f}**"
    return f"{median} ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else median


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head() -> None:
    print_row("Job", "ggufkit", "Beside", "Theirs", "Times as fast", "Our fraction of the limit")
    print_row("---", "---:", "---", "---:", "---:", "---")


def _figure(runs: Sequence[Run], unit: str) -> str:
    peak = max(run.peak_bytes for run in runs)
    return f"{middle(runs):.1f} {unit}" + (f", {peak / MIB:.0f} MiB" if peak else "")


def print_comparison(
    job: str, unit: str, ours: Sequence[Run], name: str, theirs: Sequence[Run], fraction: str = ""
) -> None:
    speed = ratio(theirs, ours) if unit == "s" else ratio(ours, theirs)
    print_row(job, _figure(ours, unit), name, _figure(theirs, unit), speed, fraction)

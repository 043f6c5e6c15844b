"""Runs programs in turn for scripts/bench, and prints what they measured as rows of a Markdown table."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

MIB = 1 << 20

Command = Sequence[str | int | Path]
Result = TypeVar("Result")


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


def in_turn(rounds: int, patience: float, contenders: Sequence[Callable[[], Result]]) -> list[list[Result]]:
    """The runs of each contender. Those of one round met about the same load on the machine."""
    by_round: list[list[Result]] = []
    start = time.perf_counter()
    while not by_round or (len(by_round) < rounds and time.perf_counter() - start < patience):
        by_round.append([contender() for contender in contenders])
    return [list(runs) for runs in zip(*by_round, strict=True)]


def in_cpu_time(runs: Sequence[Run]) -> list[Run]:
    return [Run(run.cpu_seconds, run.peak_bytes) for run in runs]


def one_after_another(*runs: Run) -> Run:
    cpu_seconds = sum(run.cpu_seconds for run in runs)
    return Run(sum(run.value for run in runs), max(run.peak_bytes for run in runs), cpu_seconds=cpu_seconds)


def middle(runs: Sequence[Run]) -> float:
    return statistics.median(run.value for run in runs)


def ratio(above: Sequence[Run], below: Sequence[Run]) -> str:
    return f"**{middle(above) / middle(below):.2f}**"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _figure(runs: Sequence[Run], unit: str) -> str:
    peak = max(run.peak_bytes for run in runs)
    return f"{middle(runs):.1f} {unit}" + (f", {peak / MIB:.0f} MiB" if peak else "")


@dataclass
class Table:
    """A comparison that is made again, with every program capped to AVX2, adds its ratio to its row."""

    rows: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add(self, job: str, unit: str, ours: Sequence[Run], name: str, theirs: Sequence[Run], limit: str = "") -> None:
        speed = ratio(ours, theirs) if "/s" in unit else ratio(theirs, ours)
        cells = [job, _figure(ours, unit), name, _figure(theirs, unit), limit, speed]
        print(f"scripts/bench: {' | '.join(cells)}", file=sys.stderr)
        self.rows.setdefault((job, name), cells[:-1]).append(speed)

    def print(self) -> None:
        head = ["Job", "ggufkit", "Beside", "Theirs", "Our share of the limit", "Times as fast", "With AVX2"]
        columns = max(map(len, self.rows.values()), default=0)
        for row in (
            [head, ["---", "---:", "---", "---:", "---", "---:", "---:"], *self.rows.values()] if columns else []
        ):
            print_row(*[*row, ""][:columns])

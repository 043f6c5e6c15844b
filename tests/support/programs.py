"""Runs our programs and llama.cpp's, as a user would."""

import json
import os
import resource
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GGUFKIT_BUILD", ROOT / "build")).resolve()


def command(program, *arguments):
    """`program` is the name without gguf-."""
    return [str(BUILD / "bin" / f"gguf-{program}"), *map(str, arguments)]


def run(program, *arguments, status=0, env=None, timeout=900, **options):
    done = subprocess.run(
        command(program, *arguments),
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        env=os.environ | (env or {}),
        timeout=timeout,
        **options,
    )
    assert status is None or done.returncode == status, done.stderr
    return done


def report(program, *arguments, **options):
    """The object that --json prints."""
    return json.loads(run(program, *arguments, "--json", **options).stdout)


def file_states():
    """What changes when a file below the working folder is written or replaced. A folder has None."""

    def state(path):
        found = path.lstat()
        return None if path.is_dir() else (found.st_ino, found.st_size, found.st_mtime_ns)

    return {path: state(path) for path in Path().rglob("*")}


def _run_watched(program, arguments, status, touches, env=None, timeout=120, **options):
    """With TMPDIR here, a forgotten temporary file shows too."""
    before, env = file_states(), {"TMPDIR": os.getcwd()} | (env or {})
    done = run(program, *arguments, status=status, env=env, timeout=timeout, **options)
    assert {path for path, _ in before.items() ^ file_states().items()} == touches
    return done


def success(program, *arguments, writes=None, **options):
    """Like run(), for a command that must write that file and touch nothing else in the working folder."""
    return _run_watched(program, arguments, 0, {Path(writes)} if writes else set(), **options)


def refusal(program, *arguments, **options):
    """The error line of a command that must end with status 2, and neither leave nor change a file."""
    last = _run_watched(program, arguments, 2, set(), **options).stderr.splitlines()[-1]
    assert last.startswith(f"gguf-{program}: error: ")
    return last


def disk_full_at(size):
    """A preexec_fn. A write past that size of a file fails."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def memory_cap(size):
    """A preexec_fn, which leaves mapped files free. The sanitizers cannot start under a cap, so they get none."""
    return None if has_sanitizers() else lambda: resource.setrlimit(resource.RLIMIT_DATA, (size, size))


@cache
def has_sanitizers():
    return b"__asan_init" in Path(command("run")[0]).read_bytes()


def skip_under_sanitizers():
    if has_sanitizers():
        pytest.skip("the sanitizers need memory of their own")


def peak_memory(program, *arguments):
    """Standard output, and the peak resident bytes. A child inherits its parent's peak, so the parent is small."""
    skip_under_sanitizers()
    launcher = "import os, sys; _, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
    launcher += "; print(used.ru_maxrss); sys.exit(bool(status))"
    line = [sys.executable, "-I", "-S", "-c", launcher, *command(program, *arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    output, _, peak = done.stdout.rstrip().rpartition("\n")
    return output, int(peak) * (1 if sys.platform == "darwin" else 1024)


def llama(program, *arguments, status=0):
    """Runs llama-PROGRAM from the folder LLAMA_JUDGE. A status of None accepts any."""
    if "LLAMA_JUDGE" not in os.environ:
        pytest.fail("LLAMA_JUDGE is not set: run the tests through scripts/test")
    done = subprocess.run(
        [Path(os.environ["LLAMA_JUDGE"]) / f"llama-{program}", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"LD_PRELOAD": str(BUILD / "tests/linger.so")},
        timeout=900,
    )
    assert status is None or done.returncode == status, done.stderr[-2000:]
    return done

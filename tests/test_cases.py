"""The shared suite of awkward inputs, where it lies beside the checkout."""

import subprocess
import sys

from support.programs import BUILD, shared, skip_under_sanitizers


def test_every_case():
    skip_under_sanitizers()
    runner = [sys.executable, shared("cases/run.py"), "--bin", BUILD / "bin"]
    listing = subprocess.run([*runner, "--list"], capture_output=True, text=True, check=True).stdout.splitlines()
    done = subprocess.run(runner, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{len(listing)} passed, 0 failed\n"), done.stdout + done.stderr

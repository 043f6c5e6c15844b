"""The shared suite of awkward inputs, where it lies beside the checkout."""

import subprocess
import sys

from support.programs import BUILD, shared, skip_under_sanitizers

ABSENT_FEATURES = ["pytorch_", "gemma_"]  # Parts of the names of cases.


def test_every_case_whose_feature_exists():
    skip_under_sanitizers()
    runner = [sys.executable, shared("cases/run.py"), "--bin", BUILD / "bin"]
    listing = subprocess.run([*runner, "--list"], capture_output=True, text=True, check=True).stdout
    names = [line.partition(":")[0] for line in listing.splitlines()]
    chosen = [f"--only={name}" for name in names if not any(part in name for part in ABSENT_FEATURES)]
    done = subprocess.run([*runner, *chosen], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{len(chosen)} passed, 0 failed\n"), done.stdout + done.stderr

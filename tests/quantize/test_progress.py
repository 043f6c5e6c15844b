"""gguf-quantize shows one figure for all the stages of a job."""

import os
import pty
import re
import subprocess

import pytest

from support import tiny
from support.programs import command

pytestmark = pytest.mark.statistical  # Too slow under the sanitizers.


def lines_on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    line = command("quantize", *arguments, "-t", 1)
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as job:
        os.close(theirs)
        shown = b""
        try:
            while piece := os.read(ours, 1 << 16):
                shown += piece
        except OSError:  # Linux ends a terminal with EIO.
            pass
    os.close(ours)
    assert job.returncode == 0, shown
    return [line for line in re.split(r"[\r\n]|\x1b\[K", shown.decode()) if line and ": note: " not in line]


@pytest.mark.parametrize("types", [["IQ2_S", "--calibrate"], ["--bpw", 2.5]], ids=["mix", "budget"])
def test_the_figure_only_rises_and_is_complete_only_at_the_end(types):
    """Nearly all of the work is rounding, and most of that is the head's, after the text has passed."""
    model = tiny.llama(num_hidden_layers=1, vocab_size=60_000).save()
    *during, last = lines_on_a_terminal(model, "out.gguf", *types, "--chunks", 1, "--verify-chunks", 1)
    percents = [int(re.match(r"calibrating: \[.*?\] (\d+)%", line)[1]) for line in during]
    assert percents == sorted(percents) and max(percents) < 100
    assert last.startswith("calibrating: done in ")
    in_the_head = [percent for percent, line in zip(percents, during, strict=True) if line.endswith("left, head")]
    assert in_the_head and in_the_head[0] < 90

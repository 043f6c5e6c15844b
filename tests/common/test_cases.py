"""Awkward inputs that users of GGUF tools have met. cases/README.md describes the suite."""

import pytest

from cases.suite import CASES
from cases.tools import Tools
from support.programs import BUILD, skip_under_sanitizers

# The sanitizers cannot start under a memory cap, and would be slow on the large model.
WITHOUT_SANITIZERS = {"absurd_counts_in_the_header", "tensor_larger_than_memory", "interrupted_while_writing"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_case(case):
    if case.__name__ in WITHOUT_SANITIZERS:
        skip_under_sanitizers()
    tools = Tools(BUILD / "bin")
    try:
        case(tools)
    finally:
        print(*tools.transcript, sep="\n")

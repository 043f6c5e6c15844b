"""The sources keep to docs/architecture.md: who may include whom, and who may print or exit."""

import re
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath

import pytest

from support.programs import ROOT

# Each depends only on those before it.
ARCHIVES = ["libgguf", "quant", "gpu", "run", "convert", "imatrix", "quant/pipeline", "inspect", "libgguf/program"]
LEAVES = ("libgguf/error.h", "libgguf/version.h")
BASICS = (
    *LEAVES,
    "libgguf/dtype.h",
    *(f"libgguf/support/{name}.h" for name in ("memory", "platform", "pool", "random")),
)
PRINTING_OR_ENDING = (
    r"\b(std(out|err)|STD(OUT|ERR)_FILENO)\b|\b(v?printf|puts|putchar|perror|_?exit|_Exit|abort|assert|raise)\("
)


@cache
def sources():
    paths = (path for folder in ARCHIVES for path in (ROOT / folder).rglob("*.[ch]"))
    return {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def is_program(path):
    return "/cli/" in path


@cache
def includes():
    """Pairs of a library's file and a header that it includes."""
    libraries = ((path, text) for path, text in sources().items() if not is_program(path))
    return [(path, header) for path, text in libraries for header in re.findall(r'^# *include "(.*)"', text, re.M)]


def archive_of(path):
    return max((folder for folder in ARCHIVES if path.startswith(f"{folder}/")), key=len)


def test_no_include_runs_against_the_order_of_the_archives():
    def is_wrong(path, header):
        return is_program(header) or ARCHIVES.index(archive_of(header)) > ARCHIVES.index(archive_of(path))

    assert {archive_of(path) for path, _ in includes()} == set(ARCHIVES)
    assert [pair for pair in includes() if is_wrong(*pair)] == []


def test_support_knows_nothing_of_models():
    inside = ("libgguf/support/", *LEAVES)
    assert [pair for pair in includes() if pair[0].startswith(inside) and not pair[1].startswith(inside)] == []


def test_quant_knows_no_files_and_no_models():
    """public.c is the part of the installed library that decodes."""
    pairs = [pair for pair in includes() if archive_of(pair[0]) == "quant" and pair[0] != "quant/public.c"]
    assert [pair for pair in pairs if not pair[1].startswith(("quant/", *BASICS))] == []


@pytest.mark.parametrize("archive", ARCHIVES)
def test_folders_side_by_side_make_no_circle(archive):
    graph = TopologicalSorter()
    for pair in includes():
        user, used = (PurePosixPath(path).parent for path in pair)
        if archive_of(pair[0]) == archive and not user.is_relative_to(used) and not used.is_relative_to(user):
            graph.add(user, used)
    try:
        graph.prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(map(str, error.args[1])))


def test_no_two_files_include_each_other_in_a_circle():
    """A file and its header count as one."""
    graph = TopologicalSorter()
    for pair in includes():
        user, used = (path.removesuffix(".c").removesuffix(".h") for path in pair)
        if user != used:
            graph.add(user, used)
    try:
        graph.prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))


def test_libraries_neither_print_nor_end_the_process():
    found = {}
    for path, text in sources().items():
        code = re.sub(r"""/\*.*?\*/|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'""", "", text, flags=re.S)
        if match := re.search(PRINTING_OR_ENDING, code):
            found[path] = match[0]
    assert "libgguf/program/console.c" in found
    assert {
        path: word for path, word in found.items() if not is_program(path) and archive_of(path) != "libgguf/program"
    } == {}

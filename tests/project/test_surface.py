"""What scripts and programs outside the project rely on: symbols, flags and JSON keys, and the help that tells them."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import surface
from support.programs import BUILD, run

PROGRAMS = sorted(path.name.removeprefix("gguf-") for path in (BUILD / "bin").glob("gguf-*"))


def test_the_surface_is_as_pinned():
    present, pinned = surface.present(), surface.pinned()
    assert not sorted(pinned - present), "these are promised, and must stay"
    assert not sorted(present - pinned), "these are new; pin them with: python3 tests/surface.py"


def test_both_libraries_define_the_functions_of_the_header_and_nothing_else():
    declared = {re.search(r"(\w+)\(", line)[1] for line in surface.library() if "(" in line}
    assert declared and all(name.startswith("ggufkit_") for name in declared)
    for name in ("libgguf.a", "libgguf.so.1"):
        assert surface.symbols(BUILD / "public" / name) == declared


def test_the_library_holds_no_kernel_and_nothing_that_prints_or_exits():
    names = set(surface.output("nm", BUILD / "public/libgguf.a").split())
    assert "quant_q4_k" in names
    assert not names & {"quant_active", "quant_encode", "stdout", "stderr", "exit", "sigaction"}


def flags_of(program):
    return {line.split()[2] for line in surface.pinned() if line.startswith(f"flag gguf-{program} ")}


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize("program", PROGRAMS)
def test_man_page(program):
    line = [tool("groff"), "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=200n"]
    done = subprocess.run(line, input=run(program, "--help-as", "man").stdout, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    page, (options, examples) = " ".join(done.stdout.split()), run(program, "--help").stdout.split("\nExamples:\n")
    assert " ".join(options.partition("\nOptions:\n")[2].split()) in page
    assert " ".join(examples.split()) in page


def bash_offers(program, *words):
    script = run(program, "--help-as", "bash").stdout + (
        f"COMP_WORDS=(gguf-{program} {shlex.join(words)}) COMP_CWORD={len(words)}\n"
        f"$(complete -p gguf-{program} | grep -o '_gguf[a-z-]*') '' \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"\n"
        'echo "${COMPREPLY[@]}"'
    )
    return set(subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.split())


@pytest.mark.parametrize("program", PROGRAMS)
def test_bash_completion(program):
    assert bash_offers(program, "-") == flags_of(program)
    assert bash_offers(program, "--help-as", "") == {"man", "bash", "zsh"}
    assert bash_offers(program, "--help-as", "=", "z") == {"zsh"}
    assert bash_offers(program, "-m", "") == bash_offers(program, "--json", "") == set()


# Completion works only on a terminal. Each line is typed with a tab, and then shown instead of run.
ZSH_SESSION = """
zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell 'fpath=($PWD/functions $fpath); autoload compinit; compinit -uD'
zpty -w shell 'show() { print -r -- $BUFFER >>completed; BUFFER= }; zle -N show; bindkey "^G" show; print re${:-a}dy'
zpty -r shell ignored '*ready*'
for line; do zpty -wn shell "$line"$'\\t\\a'; done
zpty -w shell exit
zpty -r shell >/dev/null
"""


def test_zsh_completion():
    Path("functions").mkdir()
    Path("weights.gguf").touch()
    cases = {}
    for program in PROGRAMS:
        Path(f"functions/_gguf-{program}").write_text(run(program, "--help-as", "zsh").stdout)
        for typed, rest in {"--versi": "on", "--help-as z": "sh", "-m wei": "ghts.gguf", "wei": "ghts.gguf"}.items():
            cases[f"gguf-{program} {typed}"] = f"gguf-{program} {typed}{rest} "
    subprocess.run([tool("zsh"), "-fc", ZSH_SESSION, "zsh", *cases], timeout=300)
    assert Path("completed").read_text().splitlines() == list(cases.values())


def test_an_empty_list_of_layers_drops_none():
    """Scripts pass a variable that may be empty."""
    run("edit", surface.MIX, "--prune-layers", "", "-o", "same.gguf")
    assert Path("same.gguf").read_bytes() == surface.MIX.read_bytes()

"""The manual is true: its commands work as they are written, and what it names exists.

Each block of commands runs through bash in a folder of its own, which has the stand-ins that the block reads. So a new
command needs nothing here, unless it reads a file of a new name: add that to support/stand_ins.py."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, chdir
from itertools import pairwise
from pathlib import Path

import pytest

import surface
from support import manual, stand_ins
from support.programs import BUILD, ROOT, run
from support.server import Server

pytestmark = pytest.mark.real

NOT_RUN = {
    "scripts/test": "it is what runs this test",
    "scripts/lint": "it compiles everything twice; .ci/run runs it",
    "scripts/fuzz": "it needs a build of its own; test_fuzz.py runs its targets on their seeds",
}
JOBS_BUT_SCALING = "convert,quantize,calibration,fast,prompt,decode,imatrix,kld,threads,batch,draft,checksums,serve"
SUBSTITUTIONS = {
    "/path/to/llama.cpp/bin": "$LLAMA_JUDGE",
    "/path/to/ik_llama.cpp/bin": "$LLAMA_JUDGE",
    "--sshlogin one,two": "--sshlogin :",  # This machine, without ssh.
    # tests/device has the GPU's jobs, and models of true size would take an hour.
    "--device cuda": "--device cpu",
    "cuda:0 cuda:1": "cpu cpu",
    "--jobs calibrate,experts": "--help",
    # These two only save time.
    "scripts/bench ": f"scripts/bench --runs 1 --types Q4_0 --jobs {JOBS_BUT_SCALING} ",
    "scripts/quality ": "scripts/quality --models granite-4.0-350m ",
}
# Of llama.cpp.
FOREIGN_FLAGS = {"--lora-scaled", "--metadata", "--split-max-tensors", "--no-tensor-first-split", "--vocab-only"}
FOREIGN_FLAGS |= {"--mtp", "--no-mtp", "--dspark", "--target-model-dir", "--bigendian"}
FOREIGN_FLAGS |= {"--yarn-beta-fast", "--yarn-beta-slow"}
FOREIGN_FLAGS |= {"--sentence-transformers-dense-modules", "--fuse-gate-up-exps", "--fp8-as-q8"}
USUAL_ADDRESS = "http://127.0.0.1:8080"  # A server runs on a spare port instead, for the rest of its block.
OUTPUT_OPTIONS = {"-o", ">", "--html", "--trace", "--save-plan"}
# These could lead a command out of its folder, or to another server than the stand-in.
NOT_INHERITED = r"(?i)HF_|XDG_|MAKE|MFLAGS|GGUFKIT_BUILD|(MODEL|PREFIX|\w+_proxy)$|(?!TMPDIR)\w*DIR$"

SESSIONS = list(manual.sessions())
each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


def words_of(command):
    return [word for word in shlex.split(command, comments=True) if not re.match(r"[A-Z_]+=", word)]


def program_of(command):
    return (words_of(command) or [""])[0]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    with chdir(folder):
        stand_ins.write_files()
    return folder


@pytest.fixture(scope="module")
def hub_address(files):
    server = stand_ins.serve(files)
    yield server.url
    server.stop()


def copy_checkout(files):
    """The sources keep their times and share the finished build, so make has nothing to compile."""
    for path in ROOT.iterdir():
        if path.is_dir() and path.name != "build" and not path.name.startswith("."):
            shutil.copytree(path, path.name, ignore=shutil.ignore_patterns("__pycache__"))
        elif path.is_file() and path.suffix in ("", ".md") and path.name != ".git":
            shutil.copy2(path, path.name)
    texts = Path("build/quality/texts")
    texts.mkdir(parents=True)
    for kind in ("encyclopedia", "code", "fiction", "german", "chinese"):  # Or scripts/quality would download them.
        shutil.copy(files / "wiki.test.raw", texts / f"{kind}.txt")
    for part in ("bin", "lib", "obj", "public", "tests"):
        Path("build", part).symlink_to(BUILD / part)


def copy_inputs(commands, files):
    """A name that first appears as an output is left for the commands to make."""
    is_output = {}
    for command in commands:
        for before, word in pairwise(["", *words_of(command)]):
            is_output.setdefault(Path(word.rpartition("=")[2]).name, before in OUTPUT_OPTIONS)
    for path in files.iterdir():
        if is_output.get(re.sub(r"-\d{5}-of-", "-00001-of-", path.name)) is False:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, path.name)


def promised_files(command):
    """The outputs, and any other model, that a command names; and what its comment says that it writes."""
    options = OUTPUT_OPTIONS - ({"-o"} if "--dry-run" in command else set())
    named = [
        word
        for before, word in pairwise(words_of(command))
        if before in options or re.fullmatch(r"[\w.-]+\.gguf", word)
    ]
    if shard := re.search(r"--shard (\d+)/(\d+)", command):
        suffix = f"-{shard[1]:0>5}-of-{shard[2]:0>5}.gguf" + ".states" * ("--states" in command)
        named = [name.removesuffix(".gguf") + suffix for name in named]
    return named + re.findall(r"# writes (\S+)", command)


@pytest.fixture
def follow(files, hub_address, tmp_path):
    """Runs a session in a new folder. Each command has a shell of its own, and gets the variables of the last."""

    def follow(name, commands):
        home = tmp_path / name
        (home / "work").mkdir(parents=True)
        (home / "variables").touch()
        environment = {name: value for name, value in os.environ.items() if not re.match(NOT_INHERITED, name)} | {
            "PATH": os.pathsep.join(
                [str(BUILD / "bin"), str(ROOT / "tests/programs"), os.environ["PATH"], str(Path(sys.executable).parent)]
            ),
            "HOME": str(home),
            "HF_ENDPOINT": hub_address,
            "LD_PRELOAD": str(BUILD / "tests/linger.so"),
            "LDCONFIG": "true",
            "DPKG_DEB_COMPRESSOR_TYPE": "none",
        }
        with chdir(home / "work"):
            if not all(command.startswith("gguf-") for command in commands):
                copy_checkout(files)
            copy_inputs(commands, files)
            with ExitStack() as servers:
                address = USUAL_ADDRESS
                for command in commands:
                    if program_of(command) == "gguf-serve":
                        address = servers.enter_context(
                            Server(*words_of(command)[1:], "--port", 0, env=environment)
                        ).url
                    else:
                        run_as_written(command.replace(USUAL_ADDRESS, address), environment)

    return follow


def run_as_written(command, environment):
    for written, used in SUBSTITUTIONS.items():
        command = command.replace(written, used)
    script = f"set -aeo pipefail; . ~/variables; trap 'export -p >~/variables' EXIT\n{command}"
    done = subprocess.run(
        ["bash", "-c", script], input="Hello\n", env=environment, capture_output=True, errors="replace", timeout=900
    )
    # The manual compares only models that differ.
    assert done.returncode == int(program_of(command) == "gguf-diff"), f"{command}\n{done.stdout}{done.stderr}"
    outputs = promised_files(command)
    assert done.stdout or outputs or program_of(command) not in manual.PROGRAMS, f"{command}\nprinted nothing"
    for name in outputs:
        assert Path(name).exists() and Path(name).stat().st_size, f"{command}\nleft no {name}"


def runnable(session):
    return [command for command in session.commands if program_of(command) not in NOT_RUN]


@pytest.mark.parametrize("session", list(filter(runnable, SESSIONS)), ids=lambda session: session.place)
def test_commands(session, follow):
    if "make deb" in session.commands and not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-dev is not installed")
    follow("reader", runnable(session))


@pytest.mark.parametrize("program", manual.PROGRAMS)
def test_examples_in_the_help(program, follow):
    examples = run(program.removeprefix("gguf-"), "--help").stdout.partition("\nExamples:\n")[2].splitlines()
    assert examples
    for number, example in enumerate(examples):
        follow(str(number), [example.strip()])


def test_every_exception_is_needed():
    commands = [command for session in SESSIONS for command in session.commands]
    assert NOT_RUN.keys() <= set(map(program_of, commands))
    assert all(any(written in command for command in commands) for written in SUBSTITUTIONS)


def test_the_arguments_of_what_is_not_run():
    for command in (command for session in SESSIONS for command in session.commands):
        if (program := program_of(command)) in NOT_RUN:
            script = (ROOT / program).read_text()
            assert all(f"${{{variable}:-" in script for variable in re.findall(r"([A-Z_]+)=", command)), command
            for word in words_of(command)[1:]:
                assert "/" not in word or (ROOT / word).exists(), command
                assert program != "scripts/fuzz" or f"[{word}]=" in script, command


@each_page
def test_no_command_is_hidden_from_the_tests(page):
    for language, block in manual.FENCE.findall(page.read_text()):
        assert language in ("sh", "text", "json", "c")
        assert language == "sh" or not any(map(manual.COMMAND.match, block.splitlines())), block
    assert not re.search(r"```|~~~|\n\n {4}", manual.prose(page))


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", manual.prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in manual.anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in manual.PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_pages_that_the_code_names():
    line = ["grep", "-rIoh", "--exclude-dir=build", "--exclude-dir=.*", "--exclude=*.txt", r"\bdocs/[a-z-]*\.md", ROOT]
    names = set(subprocess.run(line, capture_output=True, text=True, check=True).stdout.split())
    assert [name for name in names if not (ROOT / name).exists()] == []


@each_page
def test_paths_in_the_checkout(page):
    tops = "|".join(re.escape(path.name) for path in ROOT.iterdir() if path.is_dir() and path.name != "build")
    paths = [code for _, code in manual.spans(page) if re.fullmatch(rf"({tops})/\S*", code)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


@pytest.fixture(scope="module")
def flags():
    """By program."""
    lines = {name: [BUILD / "bin" / name] for name in manual.PROGRAMS}
    lines["scripts/bench"] = [sys.executable, ROOT / "scripts/bench"]
    return {name: flags_in(surface.output(*line, "--help")) for name, line in lines.items()}


@each_page
def test_flags(page, flags):
    for _, code in manual.spans(page):
        if re.match(r"--|-[a-z]+( |$)", code):
            assert flags_in(code) <= FOREIGN_FLAGS.union(*flags.values()), code
        elif manual.MENTION.fullmatch(code):
            assert flags_in(code) <= flags[code.split()[0]], code


def test_json_keys():
    sources = [path for path in ROOT.glob("*/**/*.c") if path.relative_to(ROOT).parts[0] not in ("build", "tests")]
    known = {name for path in sources for name in re.findall(r'"(\w+)"', path.read_text())}
    named = {code for _, code in manual.spans(ROOT / "docs/json.md") if not code.startswith("-")}
    assert named - known - {"null"} == set()

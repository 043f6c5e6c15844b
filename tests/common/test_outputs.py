"""What an output does to the files that are there: permissions, links, caches, splits, and jobs that race."""

import os
import subprocess
from pathlib import Path

import pytest

from support import container
from support.faults import TEXT, Rehearsal, line_of, needs_preloading, restore, snapshot, stopped, write_inputs
from support.models import keys_of
from support.programs import refusal, report, run

WRITERS = [
    "convert folder -o out",
    "quantize model.gguf out Q8_0",
    "quantize model.gguf other.gguf Q8_0 --save-plan out",
    f"imatrix model.gguf {TEXT} -o out",
    "edit model.gguf --set general.name=Copy -o out",
    "run model.gguf --tokens 2,3 -n 1 --logits out",
    "inspect model.gguf --html out",
    "diff model.gguf model.gguf --html out",
]
SPLITTERS = [["convert"], ["quantize", "COPY"], ["edit"]]
SHORT_EDIT, LONG_EDIT = "tokenizer.ggml.eos_token_id=99", "general.name=" + "long" * 20
COPY = ["edit", "model.gguf", "-o"]


def mode(path):
    return os.stat(path).st_mode & 0o777


def test_every_program_replaces_the_target_of_a_link_and_keeps_its_mode():
    write_inputs()
    Path("disk").mkdir()
    os.symlink("file", "disk/link")
    os.symlink("disk/link", "out")
    for job in WRITERS:
        Path("disk/file").write_text("earlier")
        os.chmod("disk/file", 0o600)
        run(*job.split(), "--force", umask=0o022)
        assert os.path.islink("out") and os.path.islink("disk/link"), job
        assert Path("disk/file").read_bytes() != b"earlier" and mode("disk/file") == 0o600, job


@needs_preloading
def test_a_private_file_has_no_open_copy_at_any_moment():
    container.llama().write()
    os.chmod(container.File().write("out"), 0o600)
    job, seen = "edit model.gguf -o out --force", set()
    for moment in range(1, Rehearsal(job, "stop").events + 1):
        with stopped(job, moment):
            seen |= {(path.suffix, mode(path)) for path in Path().glob("out*")}
    assert seen == {("", 0o600), (".tmp", 0o600)}


def test_links_that_lead_nowhere():
    model = container.llama()
    model.write()
    os.symlink("absent.gguf", "out")
    assert "add --force" in refusal(*COPY, "out")
    run(*COPY, "out", "--force", umask=0o022)
    assert os.path.islink("out") and Path("absent.gguf").read_bytes() == model.encode()
    assert mode("absent.gguf") == 0o644
    for name, target, cause in [("loop", "loop", "symbolic links"), ("lost", "no/folder", "check the path")]:
        os.symlink(target, name)
        assert cause in refusal(*COPY, name, "--force")
    os.mkfifo("pipe")
    os.symlink("pipe", "piped")
    assert "not a regular file" in refusal(*COPY, "piped", "--force")


@pytest.mark.parametrize("is_moved", [False, True])
def test_nothing_writes_into_the_hubs_cache(is_moved):
    model, repository = container.llama(), Path("anywhere/models--org--tiny")
    model.write()
    Path("anywhere").mkdir()
    if is_moved:
        Path("disk").mkdir()
        repository.symlink_to("../disk")
    blob, cached = repository / "blobs" / ("ab" * 32), repository / "snapshots" / ("cd" * 20) / "model.gguf"
    for path in (blob, cached):
        path.parent.mkdir(parents=True)
    model.write(blob)
    cached.symlink_to(f"../../blobs/{blob.name}")
    os.symlink(cached, "mine.gguf")
    os.symlink(blob.resolve(), "direct.gguf")
    os.symlink(cached.parent, "folder")
    for path in (blob, cached, "folder/model.gguf"):
        assert "Hugging Face cache" in refusal(*COPY, path, "--force")
    for path in (blob, cached, "folder/model.gguf", "mine.gguf", "direct.gguf"):
        for change in (SHORT_EDIT, LONG_EDIT):
            assert "Hugging Face cache" in refusal("edit", path, "--set", change, "--force")
    for link in ("mine.gguf", "direct.gguf"):
        run(*COPY, link, "--set", SHORT_EDIT, "--force")
        assert not os.path.islink(link) and keys_of(link)["tokenizer.ggml.eos_token_id"] == 99
    os.link(blob, "hard.gguf")
    run("edit", "hard.gguf", "--set", SHORT_EDIT)
    assert cached.is_symlink() and blob.read_bytes() == model.encode()


@needs_preloading
@pytest.mark.parametrize("split", ["", "--split-max-size 90K"])
def test_of_two_jobs_for_one_new_name_only_one_succeeds(split):
    container.llama().write()
    first, second = (f"edit model.gguf -o out.gguf --set general.name={name} {split}" for name in "AB")
    normal, winners = Rehearsal(first, "stop"), set()
    for moment in range(1, normal.events + 1):
        with stopped(first, moment) as process:
            other = run(*second.split(), status=None)
        assert sorted([process.returncode, other.returncode]) == [0, 2]
        winners.add(winner := "A" if other.returncode else "B")
        assert report("inspect", min(Path().glob("out*")))["metadata"]["general.name"] == winner
        assert snapshot().keys() == normal.after.keys()
        restore(normal.before, snapshot())
    assert winners == {"A", "B"}


@needs_preloading
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("second", ["tokenizer.ggml.bos_token_id=96", "general.author=" + "long" * 20], ids=len)
@pytest.mark.parametrize("first", [SHORT_EDIT, LONG_EDIT], ids=len)
def test_two_edits_in_place_both_take_effect(first, second, is_split):
    path = container.llama().write()
    if is_split:
        path = report("edit", path, "--split-max-size", "90K")["output"]
    normal = Rehearsal(f"edit {path} --set {first}", "stop")
    for moment in (1, normal.events):
        with stopped(normal.job, moment) as process:
            other = subprocess.Popen(line_of(f"edit {path} --set {second}"), stderr=subprocess.PIPE, text=True)
            note = other.stderr.readline()
        other.communicate()
        assert (process.returncode, other.returncode) == (0, 0) and "waiting for another edit" in note
        assert {first, second} <= {f"{key}={value}" for key, value in keys_of(path).items()}
        restore(normal.before, snapshot())


@needs_preloading
def test_an_edit_in_place_spares_a_file_that_replaced_its_model():
    with stopped(f"edit {container.llama().write()} --set {LONG_EDIT}", 1) as process:
        os.replace(container.File().write("newer"), "model.gguf")
    assert process.returncode == 2 and snapshot() == {"model.gguf": container.File().encode()}


@pytest.mark.parametrize("program", SPLITTERS, ids=lambda program: program[0])
def test_a_limit_that_the_model_never_reaches_gives_one_plain_file(program):
    line = [program[0], container.llama().write(), *program[1:], "--force", "-o"]
    size = report(*line, "plain.gguf")["bytes"]
    for limit in (0, "0G", size, "50G"):
        assert report(*line, "out.gguf", "--split-max-size", limit)["output"] == "out.gguf"
        assert Path("out.gguf").read_bytes() == Path("plain.gguf").read_bytes()
    assert report(*line, "out.gguf", "--split-max-size", size - 1)["output"] == "out-00001-of-00002.gguf"


def test_a_split_in_one_file_does_not_replace_its_model():
    model = container.llama()
    model.keys = {"split.no": ("u16", 0), "split.count": ("u16", 0)} | model.keys
    line = ["edit", model.write(), "--split-max-size", "1G", "--force"]
    assert report(*line)["output"] == "model.gguf"
    assert "give one with -o" in refusal(*line, "--set", SHORT_EDIT)
    run(*line, "-o", "out.gguf")
    assert snapshot() == {"model.gguf": model.encode(), "out.gguf": model.encode()}


def test_the_files_of_an_earlier_split_stay_and_lend_their_mode():
    others = {container.llama().write(name) for name in ("model.gguf", "out-2.gguf", "out-b-00001-of-00009.gguf")}
    os.chmod(container.File().write("out.gguf"), 0o600)
    for limit, older, files in [("40K", 1, 7), ("1G", 6, 7), ("90K", 7, 10)]:
        assert f"beside {older} older part" in run(*COPY, "out.gguf", "--split-max-size", limit, "--force").stderr
        assert [mode(path) for path in snapshot().keys() - others] == [0o600] * files

"""What a new release holds."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub.utils import filter_repo_objects

from support import families, stored, tiny
from support.container import File
from support.hub_server import REPOSITORY
from support.programs import BUILD, refusal, report, run, success
from support.releases import NAME, QUICK, TEXT, check_whole, published, release, source, tensors_of


@pytest.fixture
def checkpoint():
    folder = source()
    (folder / "LICENSE").write_text("Terms")
    return folder


def test_the_files_are_those_of_the_other_programs(checkpoint):
    size = release(checkpoint, "--mixes", "Q5_0", "--dry-run")["outputs"][0]["bytes"] // 1000
    outputs = release(checkpoint, "--mixes", "Q8_0,q4_0", "--size", f"{size}K")["outputs"]
    assert [o["output"] for o in outputs] == [f"out/{NAME}-{label}.gguf" for label in ("Q8_0", "Q4_0", f"{size}kB")]
    for output, mix in zip(outputs, ("Q8_0", "Q4_0"), strict=False):
        alone = report("quantize", checkpoint, "alone.gguf", mix, *QUICK, "--force")
        assert tensors_of(output["output"]) == tensors_of("alone.gguf")
        assert output.keys() >= alone.keys() and output["kld_mean"] == alone["kld_mean"]
    assert all(Path(o["output"]).stat().st_size == o["bytes"] for o in outputs) and outputs[2]["bytes"] <= 1000 * size
    run("imatrix", checkpoint, *TEXT, "-o", "imatrix.gguf")
    assert published()["imatrix.gguf"] == Path("imatrix.gguf").read_bytes()
    subprocess.run(["sha256sum", "-c", "--strict", "SHA256SUMS"], cwd="out", check=True)
    check_whole()
    assert os.listdir("out/.gguf-release") == ["state.json"]


def test_no_local_path_is_published_and_the_cards_command_makes_the_release(checkpoint):
    Path("text.txt").write_bytes(Path(tiny.TEXT).read_bytes())
    options = ["-f", Path("text.txt").resolve(), "-c", 32, "--chunks", 2, "--verify-chunks", 1, "--mixes", "Q4_0"]
    run("release", checkpoint.resolve(), "-o", Path("out").resolve(), *options, "--set", "general.author=it's $me")
    assert not any(os.getcwd().encode() in content for content in published().values())
    (line,) = (line for line in Path("out/README.md").read_text().splitlines() if line.startswith("gguf-release "))
    subprocess.run(["sh", "-c", line], env=os.environ | {"PATH": f"{BUILD}/bin:{os.environ['PATH']}"}, check=True)
    assert published(f"{NAME}-GGUF") == published()


def test_a_source_on_the_hub(hub, checkpoint):
    address = f"hf://{REPOSITORY}"
    release(address, "--mixes", "Q4_0", "--dry-run")
    assert "model.safetensors" not in hub.downloads() and not Path("out").exists()
    keys = File.read(release(address, "--mixes", "Q4_0")["outputs"][0]["output"]).keys
    assert keys["general.source.repo_url"][1] == f"https://huggingface.co/{REPOSITORY}"
    assert keys["ggufkit.source.revision"][1] == hub.commit
    assert f" {keys['ggufkit.source.weights_sha256'][1]} " in run("inspect", checkpoint, "--hash", "--sha256").stdout
    assert published()["LICENSE"] == b"Terms" and f"{address}@{hub.commit}".encode() in published()["README.md"]


def test_licences_are_copied_but_links_out_of_the_folder_are_not(checkpoint):
    wanted = ["NOTICE.txt", "licence.md", "LICENSE.APACHE-2.0", "MODEL_LICENSE", "USE_POLICY.md"]
    for name in [*wanted, "check_license.py"]:
        (checkpoint / name).write_text(name)
    (checkpoint / "NOTICE.md").touch()
    Path("private").write_text("private")
    (checkpoint / "COPYING").symlink_to("../private")
    (checkpoint / "NOTICE").symlink_to("NOTICE.txt")
    assert "COPYING is a link" in run("release", checkpoint, "-o", "out", *QUICK, "--mixes", "Q8_0").stderr
    files = published()
    assert all(files[name] == name.encode() for name in wanted) and files["NOTICE"] == b"NOTICE.txt"
    assert not {"COPYING", "check_license.py"} & files.keys() and b"NOTICE.md" not in files["README.md"]


@pytest.mark.parametrize("folder", ["out", "it's $(a) `b`; c", "-out", "a\nb\x1b[0m"])
def test_the_upload_line_is_safe_to_paste_and_leaves_out_the_work_folder(checkpoint, folder):
    line = run("release", checkpoint, "-o", folder, *QUICK, "--mixes", "Q8_0").stdout.splitlines()[-1]
    assert line.isprintable()
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True).stdout
    *start, path, inside, option, pattern, _ = printed.split("\0")
    assert (start, inside, option) == (["hf", "upload", f"{NAME}-GGUF"], ".", "--exclude")
    assert Path(path) == Path(folder) and not path.startswith("-")
    names = [str(file.relative_to(folder)) for file in Path(folder).rglob("*") if file.is_file()]
    assert set(filter_repo_objects(names, ignore_patterns=[pattern])) == published(folder).keys() != set(names)


def ladder_of(model):
    return [output["label"] for output in release(model, "--dry-run")["outputs"]]


def test_the_ladder_suits_the_model():
    first = ["Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M"]
    assert ladder_of(source("narrow")) == [*first, "IQ4_NL", "Q4_0"]
    assert ladder_of(source("wide", hidden_size=256, intermediate_size=256)) == [*first, "IQ4_XS", "IQ3_M"]
    headless = tiny.llama(**tiny.SMALL, architectures=["LlamaModel"])
    del headless.tensors["lm_head.weight"]
    assert ladder_of(headless.save("embedder")) == first
    ternary = tiny.llama(num_hidden_layers=1, intermediate_size=256)
    for name, values in ternary.tensors.items():
        if "proj" in name:
            values[:] = np.sign(values) * (abs(values) > 0.02) / 16
    assert ladder_of(ternary.save("ternary")) == ["Q8_0", "TQ1_0"]


def test_a_rung_that_a_smaller_one_beats_is_left_out_unless_it_was_named(checkpoint):
    ladder, made = ladder_of(checkpoint), release(checkpoint)
    every = release(checkpoint, "--mixes", ",".join(ladder), folder="named")
    assert not every["left_out"] and made["left_out"]
    points = {o["label"]: (o["bytes"], o["kld_mean"]) for o in every["outputs"]}
    best = {p for p in points.values() if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points.values())}
    assert sorted(points[o["label"]] for o in made["outputs"]) == sorted(best)
    assert not any(label in name for label in made["left_out"] for name in published())
    assert all(o["action"] == "keep" for o in release(checkpoint, "--dry-run")["outputs"])


@pytest.mark.parametrize("family", ["gpt-oss", "qwen3-moe", "qwen35-mtp-vision", "gemma3", "bert"])
def test_other_families(family):
    model = families.checkpoint(family).save()
    options = ["--allow-inexact", "--no-mmproj"]  # gguf-imatrix takes no images.
    first = release(model, *options)
    run("imatrix", model, *TEXT, "-o", "imatrix.gguf")
    assert published()["imatrix.gguf"] == Path("imatrix.gguf").read_bytes()
    assert release(model, *options) == first
    check_whole()


def test_experts_that_were_trained_in_mxfp4_keep_it():
    model = stored.with_mxfp4_experts(families.checkpoint("gpt-oss"))[0].save()
    assert ladder_of(model) == ["MXFP4_MOE", "Q4_K_M"]
    for output in release(model)["outputs"]:
        assert {tensor["type"] for tensor in output["tensors"] if "exps.weight" in tensor["name"]} == {"MXFP4"}


def test_a_gguf_file_as_the_source(checkpoint):
    Path("out").mkdir()
    run("convert", checkpoint, "-o", f"out/{NAME}-F16.gguf", "--outtype", "f16")
    job = ["release", f"out/{NAME}-F16.gguf", "-o", "out", *QUICK]
    assert "an input" in refusal(*job, "--mixes", "F16", "--force")
    assert report(*job, "--mixes", "Q8_0")["outputs"][0]["output"] == f"out/{NAME}-Q8_0.gguf"


def test_an_embedder():
    headless = tiny.llama(**tiny.SMALL, architectures=["LlamaModel"])
    del headless.tensors["lm_head.weight"]
    first = release(headless.save())
    assert all(0.9 < output["cosine_mean"] <= 1 for output in first["outputs"])
    assert release("model") == first
    check_whole()


@pytest.mark.parametrize("chunks, length", [(1, 1024), (2, 1500)])
def test_one_file_is_verified_at_a_long_context(chunks, length):
    job = [source(max_position_embeddings=1500), "--mixes", "Q8_0,Q4_0", "--verify-chunks", chunks]
    made = release(*job)
    lengths = {o["label"]: o["long_context"]["length"] for o in made["outputs"] if "long_context" in o}
    assert lengths == {made["recommended"]: length}
    again = run("release", *job[:1], "-o", "out", *QUICK, *job[1:], "--json")
    assert json.loads(again.stdout) == made and "scoring" not in again.stderr


def test_files_that_fail_their_verification_get_no_upload_line(checkpoint):
    made = release(checkpoint, "--mixes", "Q8_0", "--set", "tokenizer.ggml.eos_token_id=7", "--allow-inexact", status=1)
    assert "upload" not in made


def test_a_dry_run_gives_the_sizes_and_writes_nothing(checkpoint):
    job = ["release", checkpoint, "-o", "out", *QUICK, "--mixes", "Q8_0,Q4_0"]
    plan = json.loads(success(*job, "--dry-run", "--json").stdout)
    assert "of disk" in run(*job).stderr
    assert [o["bytes"] for o in plan["outputs"]] == [len(published()[f"{NAME}-{m}.gguf"]) for m in ("Q8_0", "Q4_0")]
    assert plan["disk_bytes"] > sum(map(len, published().values())) and plan["seconds"] > 0


@pytest.mark.parametrize(
    "options, cause",
    [
        ("", "-o DIR"),
        ("-o out --mixes Q9_0", "Q9_0"),
        ("-o out --mixes COPY", "BF16"),
        ("-o out --size 1K", "smallest possible"),
        ("-o out --max-memory 1M", "--max-memory"),
        ("-o out -f absent.txt", "absent.txt"),
        (f"-o {NAME}", "own folder"),
        (f"-o {NAME}/LICENSE", "not a folder"),
    ],
)
def test_refusals(checkpoint, options, cause):
    assert cause in refusal("release", checkpoint, *shlex.split(options), "--chunks", 1)

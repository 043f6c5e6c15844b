"""A release that is run again keeps what is right, and loses nothing of the user's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import stored, tiny
from support.container import File
from support.programs import file_states, refusal, run
from support.releases import NAME, QUICK, check_whole, published, release, source, tensors_of

MIXES = ["--mixes", "Q8_0,Q4_0"]
JOB = ["release", NAME, "-o", "out", *QUICK, *MIXES]
Q4, Q8 = Path(f"out/{NAME}-Q4_0.gguf"), Path(f"out/{NAME}-Q8_0.gguf")
STATE = Path("out/.gguf-release/state.json")


@pytest.fixture(autouse=True)
def first(in_empty_folder):
    return release(source(), *MIXES)


def stages(*options):
    said = run(*JOB, *options).stderr
    return {stage for stage in ("calibrating", "collecting", "verifying", "mending") if stage in said}


def check_as_new(*options):
    release(NAME, *MIXES, *options, folder="new")
    assert published() == published("new")


def change(name, **members):
    path = Path(NAME, name)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | members))


def test_nothing_is_done_twice(first):
    before = file_states()
    assert not stages() and release(NAME, *MIXES) == first
    assert file_states() == before


@pytest.mark.parametrize(
    "name, work", [(Q4.name, {"calibrating"}), ("imatrix.gguf", {"collecting"}), ("README.md", set())]
)
def test_only_what_is_missing_is_made(name, work):
    whole, kept = published(), file_states()[Q8]
    Path("out", name).unlink()
    assert stages() == work
    assert published() == whole and file_states()[Q8] == kept


def test_sizes_add_up_until_their_files_are_deleted():
    assert [o["label"] for o in release(NAME, "--mixes", "Q5_0")["outputs"]] == ["Q5_0", "Q8_0", "Q4_0"]
    check_whole()
    Q4.unlink()
    assert [o["label"] for o in release(NAME, "--mixes", "Q5_0")["outputs"]] == ["Q5_0", "Q8_0"]
    check_whole()


@pytest.mark.parametrize(
    "name, members",
    [
        ("tokenizer_config.json", {"chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}),
        ("generation_config.json", {"temperature": 0.3, "do_sample": True}),
        ("config.json", {"max_position_embeddings": 512}),
    ],
)
def test_new_settings_are_mended_in(name, members):
    keys = File.read(Q4).keys
    change(name, **members)
    assert stages() == {"mending"}
    assert File.read(Q4).keys != keys
    check_as_new()


@pytest.mark.parametrize("options", [["--split-max-size", "60K"], ["--set", "general.basename=Other"]])
def test_new_parts_or_names_replace_the_old(options):
    whole = published()
    assert stages(*options) == {"mending"} and not Q8.exists() and not stages(*options)
    check_as_new(*options)
    assert stages() == {"mending"} and published() == whole


def test_a_key_that_changes_the_scores_is_measured():
    options = ["--set", "llama.rope.freq_base=77", "--allow-inexact"]
    assert stages(*options) == {"mending", "verifying"}
    check_as_new(*options)


def test_a_file_that_new_keys_would_take_over_its_size_is_made_again():
    limit = (Q4.stat().st_size + Q8.stat().st_size) // 2
    release(NAME, "--size", limit)
    made = release(NAME, "--size", limit, "--set", f"general.description={'a' * 9000}")["outputs"][0]
    assert Path(made["output"]).stat().st_size == made["bytes"] <= limit


def other_weights():
    shutil.rmtree(NAME)
    source(seed=1)
    return []


def other_rope():
    change("config.json", rope_theta=123.0)
    return []


@pytest.mark.parametrize("make_change", [other_weights, other_rope, lambda: ["--chunks", 3]])
def test_another_calibration_is_noticed(make_change):
    options = make_change()
    assert stages(*options) == {"calibrating", "collecting", "verifying"}
    check_as_new(*options)


def test_an_adapter_is_named_and_noticed():
    Path("tuned").mkdir()
    Path("tuned/adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 1}))
    rows, columns = File.read(Q4).tensors["blk.0.ffn_up.weight"].shape[::-1]
    name, contents = "base_model.model.model.layers.0.mlp.up_proj.lora_{}.weight", []
    for scale in (0.1, 0.2):
        factors = {"A": np.full((1, columns), scale, np.float32), "B": np.ones((rows, 1), np.float32)}
        stored.save_file({name.format(k): v for k, v in factors.items()}, "tuned/adapter_model.safetensors")
        (output,) = release(NAME, "--mixes", "Q8_0", "--lora", "tuned", folder="merged")["outputs"]
        assert output["output"] == f"merged/{NAME}-tuned-Q8_0.gguf"
        contents.append(tensors_of(output["output"]))
    assert contents[0] != contents[1]


def test_another_verification_text_only_measures():
    assert stages("--verify-file", tiny.TEXT) == {"verifying"}
    check_as_new("--verify-file", tiny.TEXT)


def test_the_release_of_another_model_needs_force():
    job = ["release", source("Other-2M", seed=1), *JOB[2:]]
    assert "another model" in refusal(*job)
    run(*job, "--force")
    assert not Q4.exists()
    check_whole()


@pytest.mark.parametrize("name", [Q4.name, "imatrix.gguf", "SHA256SUMS"])
def test_a_damaged_file_is_made_again_and_set_aside(name):
    whole = published()
    damaged = whole[name][:-40] + bytes([whole[name][-40] ^ 1]) + whole[name][-39:]
    Path("out", name).write_bytes(damaged)
    assert "damaged or edited" in run(*JOB).stderr
    assert published() == whole and STATE.with_name(f"{name}.1.old").read_bytes() == damaged


def test_the_users_files_stay_without_force():
    own = {"README.md": b"Mine", "Modelfile": b"FROM mine", "notes.txt": b"Notes", "other.gguf": b"Other"}
    for name, content in own.items():
        Path("out", name).write_bytes(content)
    assert "README.md is your own" in run(*JOB, "--chunks", 3).stderr
    assert own.items() <= published().items() and Q4.name in STATE.with_name("README.md").read_text()
    run(*JOB, "--chunks", 3, "--force")
    assert {name for name in own if published()[name] == own[name]} == {"notes.txt", "other.gguf"}


def test_a_file_that_no_run_wrote_is_not_replaced():
    Path(f"out/{NAME}-Q5_0.gguf").write_text("Mine")
    assert "--force" in refusal(*JOB, "--mixes", "Q5_0")
    run(*JOB, "--mixes", "Q5_0", "--force")
    check_whole()


@pytest.mark.parametrize("old, new", [('"files"', '"fi'), ('"README.md"', '"../README.md"'), ('"kld_mean"', '"kld"')])
def test_a_damaged_state(old, new):
    whole = published()
    STATE.write_text(STATE.read_text().replace(old, new))
    assert "state.json" in refusal(*JOB)
    run(*JOB, "--force")
    assert published() == whole


def test_the_state_of_a_later_version():
    STATE.write_text(json.dumps(json.loads(STATE.read_text()) | {"version": 2}))
    assert "later version" in refusal(*JOB, "--force")

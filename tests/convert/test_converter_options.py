"""Command lines that were written for llama.cpp's convert_hf_to_gguf.py."""

import os
from pathlib import Path

import pytest
from gguf.utility import fill_templated_filename

from support import stored, tiny
from support.models import keys_of
from support.programs import refusal, report, run


@pytest.fixture
def model():
    return stored.save(stored.in_bf16(tiny.llama(**tiny.SMALL)))


@pytest.mark.parametrize(("outtype", "label"), [("auto", "BF16"), ("q8_0", "Q8_0")])
def test_the_type_is_filled_into_the_name(model, outtype, label):
    os.mkdir("{ftype}")
    name = "m-{ftype}.{FTYPE}.{outtype}.{OUTTYPE}.{}.gguf"
    run("convert", model, "--outfile", "{ftype}/" + name, "--outtype", outtype)
    assert os.listdir("{ftype}") == [fill_templated_filename(name, label)]


def test_a_folder_gets_the_usual_name(model):
    os.mkdir("out")
    assert report("convert", model, "--outfile", "out")["output"] == "out/model-BF16.gguf"
    assert "out/model-BF16.gguf" in refusal("convert", model, "--outfile", "out/")


@pytest.mark.parametrize("size", ["0", "100K"])
def test_a_dry_run_tells_what_would_be_written(model, size):
    planned = report("convert", model, "--dry-run", "--split-max-size", size)
    assert os.listdir() == ["model"]
    assert report("convert", model, "--split-max-size", size) == planned
    assert Path(planned["output"]).exists() and planned["bytes"] == sum(p.stat().st_size for p in Path().glob("*.gguf"))
    assert "--dry-run" in refusal("convert", model, "--dry-run", "--to-hf")


@pytest.mark.parametrize(("name", "written"), [("str:My Model", "str:My Model"), ("after phi-3", "after phi_3")])
def test_model_name(model, name, written):
    run("convert", model, "--model-name", name, "-o", "out.gguf")
    assert keys_of("out.gguf")["general.name"] == written


def test_options_that_change_nothing(model):
    run("convert", model, "-o", "a.gguf")
    run("convert", model, "-o", "b.gguf", "--verbose", "--use-temp-file", "--no-lazy")
    assert Path("a.gguf").read_bytes() == Path("b.gguf").read_bytes()
    assert run("convert", "--print-supported-models").stdout == run("convert", "--list").stdout


def test_remote_names_a_repository():
    offline = {"env": {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "absent"}}
    assert "hf://org/name" in refusal("convert", "--remote", "org/name", **offline)
    assert refusal("convert", "--remote", "org/name", **offline) == refusal("convert", "hf://org/name", **offline)

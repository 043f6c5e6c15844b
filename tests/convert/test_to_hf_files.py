"""gguf-convert --to-hf: what it copies beside the weights, and what it does to a folder that exists."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support import families, stored, tiny
from support.adapters import Adapter
from support.models import converted, keys_of
from support.programs import refusal, run

EXPORT = ["convert", "model.gguf", "--to-hf", "--like", "model", "-o", "out"]
USUAL = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


def small(**settings):
    return tiny.llama(**tiny.SMALL | settings)


def put(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True, parents=True)
        Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))


def read(path):
    return json.loads(Path(path).read_text())


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_only_what_the_model_needs_is_copied():
    converted(small())
    needed = ["generation_config.json", "vocab.txt", "merges.txt", "modules.json", "preprocessor_config.json"]
    needed += ["2_Dense/config.json", "2_Dense/model.safetensors", "additional_chat_templates/tools.jinja"]
    private = ["secrets.json", "trainer_state.json", "notes.txt", "train.py", "draft.jinja", "ranker.model", ".env"]
    private += ["1_Pooling/token.txt", "additional_chat_templates/keys.json", "1_trial/config.json"]
    put("model", dict.fromkeys(needed + private, "{}"))
    run(*EXPORT)
    assert sorted(contents("out")) == sorted(USUAL + needed)


def test_the_code_that_auto_map_names_is_copied_with_what_it_imports():
    converted(small())
    classes = {"AutoConfig": "configuration_x.LlamaConfig", "AutoModel": "org/name--train.LlamaModel"}
    code = {
        "configuration_x.py": "from .helpers import f\nfrom ..outside import g\nimport train\n",
        "helpers.py": "from . import more\nfrom .configuration_x import LlamaConfig\n",
        "more.py": "",
        "tokenization_x.py": "",
    }
    put("model", code | {"train.py": "", "config.json": read("model/config.json") | {"auto_map": classes}})
    put("model", {"tokenizer_config.json": {"auto_map": {"AutoTokenizer": [None, "tokenization_x.Fast"]}}})
    run(*EXPORT)
    assert sorted(contents("out")) == sorted([*USUAL, *code])


def test_a_copy_is_no_more_readable_than_its_original():
    converted(small())
    modes = {"config.json": 0o600, "tokenizer.json": 0o640, "tokenizer_config.json": 0o666}
    for name, mode in modes.items():
        Path("model", name).chmod(mode)
    put("old", dict.fromkeys(modes, "{}"))
    for folder in ["out", "old"]:
        run(*EXPORT[:-1], folder, "--force", umask=0o022)
        assert {name: Path(folder, name).stat().st_mode & 0o777 for name in modes} == modes | {
            "tokenizer_config.json": 0o644
        }


def test_local_paths_are_left_out():
    converted(small())
    home = "/home/someone/runs/secret"
    paths = {"_name_or_path": home, "name_or_path": "secret/run", "vocab_file": "../secret/v", "cache": "~/secret"}
    paths |= {"tokenizer_file": "C:\\secret\\t.json", "resume": "D:\\secret", "data": [home]}
    kept = {"merges_file": "merges.txt", "pad_token": "/a/b", "prompts": {"query": "/a/b"}, "odd": ["}", '"', {}, 30.0]}
    wanted = {}
    for name in ["config.json", "tokenizer_config.json", "generation_config.json", "preprocessor_config.json"]:
        own = read(f"model/{name}") if Path("model", name).exists() else {}
        put("model", {name: paths | own | kept | {"inner": paths, "list": [kept | paths]}})
        wanted[name] = own | kept | {"inner": {}, "list": [kept]}
    put("model", {"generation_config.json": Path("model/generation_config.json").read_text().replace(", ", ",\f")})
    run(*EXPORT)
    for name, members in wanted.items():
        found = json.loads(Path("out", name).read_text().replace("\f", " "))
        assert {key: value for key, value in found.items() if key != "dtype"} == members
    assert not any(b"secret" in content for content in contents("out").values())
    put("model", {"preprocessor_config.json": '{"_name_or_path": "'})
    assert "preprocessor_config.json" in refusal(*EXPORT, "--force")


def test_no_gguf_file_holds_a_local_path():
    os.mkdir("secret")
    base = small(_name_or_path="/home/secret/model")
    model = Path(base.save("secret/model")).resolve()
    put(model, {"README.md": "---\nbase_model: /home/secret/model\n---\n"})
    adapter = Path(Adapter(base, base_model_name_or_path=str(model)).save("secret/adapter")).resolve()
    for options in [[], ["--as-adapter"]]:
        run("convert", model, "--lora", adapter, *options, "-o", "out.gguf", "--force")
        assert b"secret" not in Path("out.gguf").read_bytes()


@pytest.mark.parametrize(("before", "after"), [("160K", "1G"), ("1G", "160K"), ("160K", "300K")])
def test_force_leaves_nothing_of_the_earlier_model_and_all_else(before, after):
    converted(small())
    earlier = ["chat_template.jinja", "generation_config.json", "added_tokens.json", "quantize_config.json"]
    earlier += ["additional_chat_templates/tools.jinja", "modules.json", "1_Pooling/config.json"]
    own = dict.fromkeys(["notes.txt", "README.md", "scores.json", "mine.safetensors", "old/tokenizer.json"], "mine")
    run(*EXPORT, "--split-max-size", before)
    put("out", dict.fromkeys(earlier, "{}") | own)
    assert "out/chat_template.jinja is removed" in run(*EXPORT, "--split-max-size", after, "--force").stderr
    run(*EXPORT[:-1], "fresh", "--split-max-size", after)
    assert contents("out") == contents("fresh") | dict.fromkeys(own, b"mine")


@pytest.mark.parametrize("stale", [{}, {"chat_template.jinja": "another's"}, {"tokenizer.json": "{}"}])
def test_an_export_without_a_tokenizer_keeps_one_only_if_it_fits(stale):
    converted(small())
    put("model", stale)
    run("convert", "model.gguf", "--to-hf", "-o", "model", "--force")
    assert sorted(contents("model")) == (USUAL[:2] if stale else USUAL)


def test_a_failure_removes_nothing():
    checkpoint = small()
    checkpoint.tensors["lm_head.weight"][-1, -1] = 1e6
    converted(checkpoint)
    put("out", {"chat_template.jinja": "earlier", "config.json": "{}"})
    before = contents("out")
    refusal(*EXPORT, "--force", "--outtype", "f16")
    assert contents("out") == before


def test_links_in_the_folder_are_replaced_and_not_followed():
    converted(small())
    names = ["config.json", "model.safetensors", "chat_template.jinja", "additional_chat_templates"]
    put("other", dict.fromkeys([*names[:3], "additional_chat_templates/tools.jinja"], "theirs"))
    before = contents("other")
    os.mkdir("out")
    for name in names:
        os.symlink(f"../other/{name}", f"out/{name}")
    put("model", {"additional_chat_templates/tools.jinja": "ours"})
    assert "it is a link" in refusal(*EXPORT, "--force")
    os.remove("model/additional_chat_templates/tools.jinja")
    run(*EXPORT, "--force")
    assert contents("other") == before and sorted(os.listdir("out")) == USUAL


def test_an_input_or_an_adapter_in_the_folder_stops_the_job():
    converted(small())
    os.mkdir("out")
    os.rename("model/model.safetensors", "out/model-00001-of-00001.safetensors")
    os.symlink("../out/model-00001-of-00001.safetensors", "model/model.safetensors")
    assert "never removed" in refusal(*EXPORT, "--force")
    assert "holds an adapter" in refusal(*EXPORT[:-1], Adapter(small()).save(), "--force")


def test_a_checkpoint_is_its_own_original_and_an_adapter_brings_its_tokenizer():
    base = small()
    adapter = Adapter(base).train_whole("model.embed_tokens.weight", 608, 64).train_whole("lm_head.weight", 608, 64)
    put(base.save(), {"generation_config.json": {"top_k": 7}, "chat_template.jinja": "the base's"})
    base.tokenizer["added_tokens"].append(base.tokenizer["added_tokens"][0] | {"id": 600, "content": "<tool>"})
    put(adapter.save(), {"tokenizer.json": base.tokenizer, "tokenizer_config.json": {"chat_template": "{{ 1 }}"}})
    run("convert", "model", "--lora", "adapter", "--to-hf", "-o", "out")
    run("convert", "out", "-o", "again.gguf")
    keys = keys_of("again.gguf")
    assert (keys["llama.vocab_size"], keys["tokenizer.ggml.tokens"][600]) == (608, "<tool>")
    assert (keys["tokenizer.chat_template"], keys["general.sampling.top_k"]) == ("{{ 1 }}", 7)


def test_changes_to_a_vision_tower_are_not_dropped():
    base = families.checkpoint("gemma3-vision")
    adapter = Adapter(base, "q_proj$")
    options = ["convert", base.save(), "--to-hf", "-o", "out", "--lora"]
    assert "vision_tower" in refusal(*options, adapter.save())
    for name in adapter.tensors:
        if "vision_tower" in name and "lora_B" in name:
            adapter.tensors[name] = np.zeros_like(adapter.tensors[name])
    run(*options, adapter.save("text"))
    assert stored.load("out").keys() == base.tensors.keys()

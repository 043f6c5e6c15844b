"""gguf-edit: keys, safety in place, splits and pruning."""

import json
import os
import random
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import container, tiny
from support.container import File, Tensor
from support.models import bytes_of, converted, keys_of, quantized, write_sparse
from support.programs import command, disk_full_at, llama, refusal, report, run, success

LONG_NAME = ["--set", "general.name=" + "long " * 20]  # It moves the tensors.


def parts_of(stem):
    return sorted(Path().glob(f"{stem}-*-of-*.gguf"))


def content(path):
    return Path(path).read_bytes()


@pytest.mark.parametrize("output", [[], ["-o", "out.gguf"]])
def test_an_edit_changes_just_what_was_asked(output):
    model = container.llama()
    model.keys |= {"gone": ("u8", 1), "narrow": ("i8", 1), "general.alignment": ("u32", 64), "odd": ("str", b"\xff\0")}
    model.tensors["blk.0.ffn_up.weight"] = Tensor.of(np.full((96, 64), np.nan, np.float16))
    model.version, template = 2, "{{ 'é' }}\r\n"
    model.write()
    Path("template").write_bytes(template.encode())
    changes = {
        "general.name=12": ("str", "12"),
        "narrow=-128": ("i8", -128),
        "count=7": ("u32", 7),
        "wide=u64:7": ("u64", 7),
        "real=0.5": ("f32", 0.5),
        "flag=true": ("bool", 1),
        "text=a=b:c": ("str", "a=b:c"),
        'tags=["a", "\\u0000"]': ("str", ["a", "\0"]),
        "list=u16[]:[1, 2]": ("u16", [1, 2]),
    }
    options = [word for change in changes for word in ("--set", change)]
    options += ["--set", "tokenizer.ggml.token_type[96]=4", "--set-file", "tokenizer.chat_template=template"]
    result = report("edit", "model.gguf", *output, *options, "--remove", "gone")
    model.keys |= {change.partition("=")[0]: value for change, value in changes.items()}
    model.keys["tokenizer.chat_template"] = ("str", template)
    model.keys["tokenizer.ggml.token_type"][1][96] = 4
    del model.keys["gone"]
    assert content(result["output"]) == model.encode()
    assert len(result["keys"]) == len(changes) + 3


def test_what_get_prints_can_be_set_again():
    model, key = container.llama().write(), "tokenizer.ggml.tokens"
    Path("tokens.json").write_text(run("inspect", model, "--get", key).stdout)
    run("edit", model, "-o", "out.gguf", "--set-file", f"{key}=tokens.json")
    assert content("out.gguf") == content(model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "no change was asked for"),
        ("--remove general.nmae", "general.nmae: there is no such key"),
        ("--set llama.block_count=-1", "not a value of type u32"),
        ("--set split.count=2", "cannot be set"),
        ("--set tokenizer.ggml.tokens=a", "a list in JSON"),
        ("--set tokenizer.ggml.tokens[100]=a", "no item 100"),
        ("--set tokenizer.ggml.token_type=[1.5]", "item 0 is not a value of type i32"),
        ("--set-file tokenizer.chat_template=absent", "absent"),
        ("--set general.name=A -o model.gguf --force", "same file as an input"),
        ("--merge", "it is not split"),
        ("--split-max-size 1K", "must be at least"),
        ("--set llama.attention.layer_norm_rms_epsilon=1e-50", "not a value of type f32"),
        ("--prune-layers 0", "would leave no layer"),
        ("--prune-layers 1", "layers from 0 to 0"),
        ("--set llama.block_count=2", "would break the model: tensor blk.1"),
        ("--set llama.context_length=u64:9", "would break the model: key llama.context_length"),
        ("--set tokenizer.ggml.eos_token_id=100", "there are 100 tokens"),
    ],
)
def test_a_refusal_leaves_the_file(options, cause):
    model = container.llama()
    assert cause in refusal("edit", model.write(), *options.split())
    assert content("model.gguf") == model.encode()


def test_everything_that_is_written_is_checked():
    model, change = container.llama().write(), ["--set", "tokenizer.ggml.eos_token_id=100"]
    for program, options in {"edit": [], "convert": [], "quantize": ["Q8_0"]}.items():
        line = [program, model, "-o", f"{program}.gguf", *change, *options]
        assert "key tokenizer.ggml.eos_token_id" in (error := refusal(*line)) and "--allow-inexact" in error
        assert "note: the output has a fault: key tokenizer.ggml.eos_token_id" in run(*line, "--allow-inexact").stderr
    run("edit", model, *change, "--no-check", "-o", "unchecked.gguf")
    assert content("unchecked.gguf") == content("edit.gguf")
    assert "like its source" in run("quantize", "edit.gguf", "again.gguf", "Q8_0").stderr
    assert "like its source" in run("edit", "edit.gguf", *LONG_NAME).stderr
    assert "note" not in run("edit", "edit.gguf", "--set", "tokenizer.ggml.eos_token_id=98").stderr


def test_a_small_change_writes_only_the_header():
    model = container.llama()
    before = os.stat(model.write())
    assert not report("edit", "model.gguf", "--set", "tokenizer.ggml.eos_token_id=99")["copied"]
    model.keys["tokenizer.ggml.eos_token_id"] = ("u32", 99)
    assert os.stat("model.gguf").st_ino == before.st_ino and content("model.gguf") == model.encode()
    # Two sectors cannot be written in one safe step.
    assert report("edit", "model.gguf", "--set=tokenizer.ggml.eos_token_id=98", "--set=general.name=Tidy")["copied"]


@pytest.mark.parametrize("name", ["Tidy", "long " * 20])
def test_in_place_keeps_links_and_permissions(name):
    model = container.llama()
    os.chmod(model.write(), 0o640)
    os.symlink("model.gguf", "soft.gguf")
    os.link("model.gguf", "hard.gguf")
    assert "other hard links" in run("edit", "soft.gguf", "--set", f"general.name={name}").stderr
    assert os.path.islink("soft.gguf") and os.stat("model.gguf").st_mode & 0o777 == 0o640
    assert keys_of("model.gguf")["general.name"] == name and content("hard.gguf") == model.encode()


def test_what_must_not_be_edited_in_place():
    Path("models--org--tiny/blobs").mkdir(parents=True)
    assert "Hugging Face cache" in refusal("edit", container.llama().write("models--org--tiny/blobs/0"), *LONG_NAME)
    assert "name an output with -o" in refusal("edit", tiny.llama(**tiny.SMALL).save(), *LONG_NAME)
    run("edit", "model", *LONG_NAME, "-o", "out.gguf")
    assert [key["key"] for key in report("diff", "model", "out.gguf", status=1)["keys"]] == ["general.name"]


def test_bytes_after_the_tensors_are_not_dropped_silently():
    Path("model.gguf").write_bytes(container.llama().encode() + b"signature")
    assert "9 bytes that belong to no tensor" in refusal("edit", "model.gguf", *LONG_NAME)
    assert content("model.gguf").endswith(b"signature")
    for options in (["-o", "out.gguf"], ["--force"]):
        assert "9 bytes that belong to no tensor" in run("edit", "model.gguf", *LONG_NAME, *options).stderr


def test_in_place_survives_a_full_disk():
    model = container.llama()
    error = refusal("edit", model.write(), *LONG_NAME, preexec_fn=disk_full_at(50_000))
    assert "model.gguf: " in error and "too large; free some space" in error
    assert content("model.gguf") == model.encode()
    success("edit", "model.gguf", "--set", f"general.name={'Long' * 1000}", writes="model.gguf")
    model.keys["general.name"] = ("str", "Long" * 1000)
    assert content("model.gguf") == model.encode()


def test_in_place_survives_a_crash():
    model = write_sparse(container.llama().keys, {"weight": (4096, 1 << 15)})
    before, hashes = os.stat(model), report("inspect", model, "--hash")["xxh64"]
    with subprocess.Popen(command("edit", model, *LONG_NAME, "-t", 1), stderr=subprocess.PIPE) as process:
        while process.poll() is None and written_by(process) < 1 << 20:
            pass
        process.kill()
    assert process.returncode == -signal.SIGKILL
    found = report("inspect", model, "--hash")
    assert (found["xxh64"], found["metadata"]["general.name"]) == (hashes, "Tiny")
    assert os.stat(model).st_mtime_ns == before.st_mtime_ns


def written_by(process):
    counts = Path(f"/proc/{process.pid}/io")
    if not counts.exists():
        pytest.skip("the system does not tell how much a process has written")
    return int(counts.read_text().partition("wchar:")[2].split()[0])


@pytest.mark.repeats
@pytest.mark.parametrize("seed", range(12))
def test_a_split_keeps_its_limit_and_merges_to_the_same_bytes(seed):
    generator = random.Random(seed)
    keys = {
        "text": ("str", "x" * generator.randrange(900)),
        "general.alignment": ("u32", generator.choice([8, 32, 256])),
    }
    if seed % 3 == 0:  # As llama-gguf-split leaves them in a merged file.
        keys = {"split.no": ("u16", 0), "split.count": ("u16", 0), "split.tensors.count": ("i32", 20)} | keys
    sizes = [generator.randrange(1, 200) for _ in range(20)]
    tensors = {f"t{i}": Tensor((size,), generator.randbytes(4 * size)) for i, size in enumerate(sizes)}
    model, limit = File(keys, tensors, generator.choice([2, 3])), generator.randrange(1400, 4000)
    result = report("edit", model.write(), "-o", "part.gguf", "--split-max-size", limit)
    sizes = [path.stat().st_size for path in parts_of("part")]
    assert max(sizes) <= limit and (len(sizes), sum(sizes)) == (result["files"], result["bytes"])
    run("edit", result["output"], "--split-max-size", limit + 500, "-o", "again.gguf")
    run("edit", parts_of("again")[0], "--merge")
    assert content("again.gguf") == model.encode()


def test_an_edit_of_a_split_model_touches_only_its_first_file():
    run("edit", container.llama().write(), "--split-max-size", "60K")
    first, *later = parts_of("model")
    before = [path.stat().st_mtime_ns for path in later]
    run("edit", first, *LONG_NAME)
    assert [path.stat().st_mtime_ns for path in later] == before
    assert [key["key"] for key in report("diff", "model.gguf", first, status=1)["keys"]] == ["general.name"]
    assert "older parts" in run("edit", "model.gguf", "--split-max-size", "100K").stderr


@pytest.mark.parametrize("program", [["edit"], ["convert"], ["quantize", "F16"]])
def test_parts_of_different_sets_are_refused(program):
    for seed, stem in enumerate("ab"):
        folder = tiny.llama(seed, **tiny.SMALL).save(f"{stem}/model")
        run(program[0], folder, *program[1:], "-o", f"{stem}.gguf", "--split-max-size", "170K")
    os.replace(parts_of("b")[-1], parts_of("a")[-1])
    error = refusal("edit", parts_of("a")[0], "--merge")
    assert f"{parts_of('a')[-1]}: " in error and "different sets" in error


def generated(model):
    return llama("completion", "-m", model, "-p", "The", "-n", 8, "--temp", 0, "-t", 1, "-no-cnv").stdout


@pytest.mark.real
def test_llama_cpp_loads_and_merges_our_splits():
    model = converted(tiny.llama(**tiny.SMALL))
    run("edit", model, "--split-max-size", "170K")
    assert generated(parts_of("model")[0]) == generated(model)
    llama("gguf-split", "--merge", parts_of("model")[0], "merged.gguf")
    llama("gguf-split", "--split-max-tensors", 5, "merged.gguf", "theirs")
    run("diff", model, parts_of("theirs")[0])


@pytest.mark.real
@pytest.mark.parametrize("options", [[], ["--no-tensor-first-split"]])
def test_splits_of_llama_cpp_merge_to_the_same_bytes(options):
    model = converted(tiny.llama(**tiny.SMALL))
    llama("gguf-split", *options, "--split-max-tensors", 11, model, "a")
    assert "no fingerprint" in run("edit", parts_of("a")[0], "--merge", "-o", "merged.gguf").stderr
    assert content("merged.gguf") == content(model)


@pytest.mark.real
@pytest.mark.sanitized
@pytest.mark.parametrize("other", [{"intermediate_size": 128}, "Q8_0"])
def test_mixed_splits_of_llama_cpp_are_refused_where_that_shows(other):
    model = quantized(converted(tiny.llama(**tiny.SMALL)), "F16", name="a.gguf")
    settings, mix = (other, "F16") if isinstance(other, dict) else ({}, other)
    for path in (model, quantized(tiny.llama(**tiny.SMALL | settings).save("other"), mix, name="b.gguf")):
        llama("gguf-split", "--split-max-tensors", 12, path, path[0])
    os.replace(parts_of("b")[1], parts_of("a")[1])
    assert "different sets" in refusal("edit", parts_of("a")[0], "--merge", "-o", "merged.gguf")


def test_pruning_gives_the_model_without_those_layers():
    deep, shallow = (tiny.llama(**tiny.SMALL, num_hidden_layers=layers) for layers in (12, 3))
    for name in shallow.tensors:
        origin = name.replace("layers.2.", "layers.11.").replace("layers.1.", "layers.2.")
        shallow.tensors[name] = deep.tensors[origin]
    run("edit", converted(deep), "--prune-layers", "1,3-10", "--force")
    assert bytes_of("model.gguf") == bytes_of(converted(shallow, name="shallow"))
    assert bytes_of(quantized("model", "COPY", "--prune-layers", "1,3-10")) == bytes_of("shallow.gguf")
    assert run("inspect", "model.gguf", "--check").stdout == "no faults\n"


def test_dropping_layers_in_place_needs_force():
    before = content(layered("deci", 4))
    assert "-o, or add --force" in refusal("edit", "model.gguf", "--prune-layers", "1")
    assert "-o, or add --force" in refusal("edit", "model.gguf", "--prune-layers", "1", "--split-max-size", 0)
    assert content("model.gguf") == before


def layered(architecture, layers, **settings):
    keys = {f"{architecture}.{name}": value for name, value in ({"block_count": ("u32", layers)} | settings).items()}
    tensors = {f"blk.{i}.attn_norm.weight": Tensor.of(np.float32([i])) for i in range(layers)}
    return File({"general.architecture": ("str", architecture)} | keys, tensors).write()


def test_pruning_cuts_the_keys_that_describe_layers():
    model = layered("deci", 4, feed_forward_length=("i32", [10, 11, 12, 13]), leading_dense_block_count=("u32", 2))
    changes = {key["key"]: key["b"] for key in report("edit", model, "--prune-layers", "0,2", "--force")["keys"]}
    assert changes == {"deci.block_count": 2, "deci.feed_forward_length": [11, 13], "deci.leading_dense_block_count": 1}


@pytest.mark.parametrize(
    ("architecture", "wrong", "right"), [("gemma2", "3", "3,4"), ("smollm3", "1,2", "1-4"), ("qwen35", "0", "7")]
)
def test_pruning_must_not_change_what_a_layer_does(architecture, wrong, right):
    assert "would run wrongly" in refusal("edit", layered(architecture, 8), "--prune-layers", wrong)
    run("edit", "model.gguf", "--prune-layers", right, "--force")


def test_layers_are_ranked_by_how_little_they_turn_the_stream():
    checkpoint, text = tiny.llama(**tiny.SMALL, num_hidden_layers=4), "The quick brown fox"
    weights, tokens = checkpoint.tensors, checkpoint.encode(text)
    states, expected = np.float64(weights["model.embed_tokens.weight"][tokens]), {}
    for layer, scale in enumerate([0.1, 1, 0, 0.3]):
        part = {name.split(".")[-2]: values for name, values in weights.items() if f".{layer}." in name}
        part["o_proj"] *= 0
        part["down_proj"] *= scale
        normed = states / np.sqrt(np.mean(states**2, 1, keepdims=True) + 1e-5) * part["post_attention_layernorm"]
        gate, up = normed @ part["gate_proj"].T, normed @ part["up_proj"].T
        before, states = states, states + (gate / (1 + np.exp(-gate)) * up) @ part["down_proj"].T
        old, new, step = (np.linalg.norm(rows, axis=1) for rows in (before, states, states - before))
        expected[layer] = [1 - np.mean(np.sum(before * states, 1) / old / new), np.mean(step / old)]
    options = [checkpoint.save(), "--rank-layers", "-f", "/dev/stdin", "-c", len(tokens)]
    found = report("imatrix", *options, input=text)["layers"]
    assert [rank["layer"] for rank in found] == sorted(expected, key=expected.get) and os.listdir() == ["model"]
    for rank in found:
        assert [rank["cosine_distance"], rank["relative_change"]] == pytest.approx(expected[rank["layer"]], abs=1e-4)
    assert "makes no imatrix" in refusal("imatrix", *options, "-o", "out.gguf")


def test_a_fault_does_not_hide_one_that_an_edit_adds():
    bad_id, model = ["--set", "tokenizer.ggml.eos_token_id=999"], container.llama()
    del model.keys["tokenizer.ggml.pre"]
    for mending in ([], ["--set", "tokenizer.ggml.pre=gpt-2"]):
        error = refusal("edit", model.write(), *bad_id, *mending)
        assert "would break the model: key tokenizer.ggml.eos_token_id" in error
    assert "tensor blk.1" in refusal("edit", layered("novel", 2), "--set", "novel.block_count=1")


def test_a_file_can_be_mended_in_steps():
    model = container.llama()
    del model.keys["tokenizer.ggml.pre"], model.keys["tokenizer.ggml.model"]
    done = run("edit", model.write(), "--set", "tokenizer.ggml.model=gpt2")
    assert "the output has a fault: key tokenizer.ggml.pre" in done.stderr
    assert '"gtp-2" is unknown' in refusal("edit", "model.gguf", "--set", "tokenizer.ggml.pre=gtp-2")
    run("edit", "model.gguf", "--set", "tokenizer.ggml.pre=gpt-2")
    assert run("inspect", "model.gguf", "--check").stdout == "no faults\n"


def test_a_fault_that_converting_brings_in_stops_the_job():
    """Without the key, llama.cpp would end a reply at token 11."""
    checkpoint = tiny.llama(**tiny.SMALL, eos_token_id=None)
    checkpoint.tokenizer = json.loads(json.dumps(checkpoint.tokenizer).replace("<|", "<:"))
    checkpoint.tokenizer_config = {}
    assert "tokenizer.ggml.eos_token_id" in refusal("convert", checkpoint.save(), "-o", "out.gguf")
    assert "tokenizer.ggml.eos_token_id" in refusal("quantize", "model", "out.gguf", "Q8_0")
    run("convert", "model", "-o", "named.gguf", "--set", "tokenizer.ggml.eos_token_id=u32:2")
    run("convert", "model", "-o", "out.gguf", "--allow-inexact")
    assert "like its source" in run("quantize", "out.gguf", "again.gguf", "Q8_0").stderr

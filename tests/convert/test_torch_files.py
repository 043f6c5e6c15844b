"""pytorch_model.bin converts as the same weights in safetensors would, and nothing in it is ever run."""

import json
import os
import random
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import families, stored, tiny, torch_file
from support.models import bytes_of, converted
from support.programs import command, refusal, run, success
from support.torch_file import Call, Global

FILE = "model/pytorch_model.bin"
NORM = "model.norm.weight"


def small():
    return tiny.llama(**tiny.SMALL, num_hidden_layers=1)


def without_weights(checkpoint):
    """Saves the checkpoint in model/, and gives the tensors that its conversion has."""
    run("convert", stored.save(checkpoint), "-o", "wanted.gguf")
    os.remove("model/model.safetensors")
    return bytes_of("wanted.gguf")


def conversion(*options):
    success("convert", "model", "-o", "out.gguf", "--force", "-t", 3, *options, writes="out.gguf")
    return bytes_of("out.gguf")


def scattered(values, generator):
    """The same values as a view of a larger storage: at an offset, with gaps, and with its axes in any order."""
    order = generator.permutation(values.ndim)
    steps = generator.choice([1, 1, 2, 3], values.ndim)
    storage = np.full([values.shape[axis] * steps[axis] + 2 for axis in order], np.nan, values.dtype)
    cuts = (slice(1, 1 + size * step, step) for size, step in zip(values.shape, steps, strict=True))
    view = storage.transpose(np.argsort(order))[tuple(cuts)]
    view[...] = values
    return view


@pytest.mark.parametrize("name", ["gpt2", "gpt-oss", "qwen35"])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_strides_decide_the_values(name, compression):
    checkpoint = tiny.gpt2(n_layer=1) if name == "gpt2" else families.checkpoint(name)
    checkpoint.tensors = {name: np.float16(values) for name, values in checkpoint.tensors.items()}
    wanted, generator = without_weights(checkpoint), np.random.default_rng(compression)
    views = {name: scattered(values, generator) for name, values in checkpoint.tensors.items()}
    torch_file.save(views, FILE, compression=compression)
    assert conversion() == wanted


@pytest.mark.parametrize("options", [{}, {"protocol": 4}, {"comment": b"repacked" * 999}], ids=str)
def test_one_storage_for_all_and_a_tied_head(options):
    checkpoint = tiny.llama(**tiny.SMALL, tie_word_embeddings=True)
    wanted = without_weights(checkpoint)
    flat = np.concatenate([values.ravel() for values in checkpoint.tensors.values()])
    parts = np.split(flat, np.cumsum([values.size for values in checkpoint.tensors.values()]))
    views = {name: part.reshape(v.shape) for (name, v), part in zip(checkpoint.tensors.items(), parts, strict=False)}
    views["lm_head.weight"] = views["model.embed_tokens.weight"]
    views["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.int64)
    torch_file.save(views, FILE, **options)
    assert conversion() == wanted


def test_a_stride_of_zero_repeats_a_value():
    checkpoint = small()
    checkpoint.tensors[NORM][:] = 0.5
    wanted = without_weights(checkpoint)
    root, records = torch_file.describe(checkpoint.tensors | {NORM: np.float32([0.5])})
    root[NORM].arguments[2:4] = (64,), (0,)
    torch_file.write(FILE, root, records)
    assert conversion() == wanted


def test_shards_and_which_files_win():
    checkpoint = small()
    wanted = without_weights(checkpoint)
    homes = {name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(checkpoint.tensors)}
    for shard in set(homes.values()):
        torch_file.save({name: checkpoint.tensors[name] for name in homes if homes[name] == shard}, f"model/{shard}")
    Path(f"{FILE}.index.json").write_text(json.dumps({"weight_map": homes}))
    Path("model/training_args.bin").write_text("no weights")
    assert not run("convert", "model", "-q").stderr and conversion() == wanted

    for seed, save, file in [(1, torch_file.save, FILE), (2, stored.save_file, "model/model.safetensors")]:
        newer = tiny.llama(seed, **tiny.SMALL, num_hidden_layers=1)
        save(newer.tensors, file)
        notes = run("convert", "model", "-o", f"{seed}.gguf").stderr
        assert f"come from {Path(file).name}, as in transformers; passed over: pytorch_model.bin.index.json, " in notes
        assert ".bin, pytorch_model-00002-of-00002.bin" + ", pytorch_model.bin" * (seed == 2) + "\n" in notes
        assert bytes_of(f"{seed}.gguf") == bytes_of(converted(newer, name=f"newer{seed}"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda root, records: root.update(x=Call(Global("os", "mkdir"), ["made"])), "asks for os.mkdir"),
        (lambda root, records: root.update(x=Global("torch", "load")), "asks for torch.load"),
        (lambda root, records: root.update(epoch=3), "epoch: it is no tensor"),
        (lambda root, records: root.update({3: root[NORM]}), "name is no text"),
        (lambda root, records: root[NORM].arguments.__setitem__(1, 1), "past the end of its storage"),
        (lambda root, records: root[NORM].arguments.__setitem__(3, (2**47,)), "past the end of its storage"),
        (lambda root, records: root[NORM].arguments.__setitem__(3, (-1,)), "strides are invalid"),
        (lambda root, records: root[NORM].arguments.append({"neg": True}), "negated"),
        (lambda root, records: records.update({"data/1": None}), "data/1 is missing"),
        (lambda root, records: records.update(byteorder=b"big"), "big-endian"),
        (lambda root, records: records.update({"data.pkl": None}), "no data.pkl"),
        (lambda root, records: records.update({"data.pkl": torch_file.pickled(root)[:-9]}), "pickle is cut short"),
        (lambda root, records: records.update({"data.pkl": torch_file.pickled([root])}), "no dictionary of tensors"),
    ],
)
def test_contents_that_are_refused(change, words):
    without_weights(small())
    root, records = torch_file.describe(small().tensors)
    change(root, records)
    torch_file.write(FILE, root, records)
    message = refusal("convert", "model")
    assert FILE in message and words in message


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("compression", "damage", "words"),
    [
        (zipfile.ZIP_STORED, lambda content: flipped(content, 50_000), "data/0 fails its CRC check"),
        (zipfile.ZIP_DEFLATED, lambda content: flipped(content, 50_000), "record data/0"),
        (zipfile.ZIP_STORED, lambda content: content[:-100], "cut short"),
        (zipfile.ZIP_BZIP2, bytes, "other than deflate"),
        (zipfile.ZIP_STORED, lambda content: b"", "empty"),
        (zipfile.ZIP_STORED, lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (zipfile.ZIP_STORED, lambda content: b"<!DOCTYPE html><html>", "web page"),
    ],
)
def test_files_that_are_refused(compression, damage, words):
    without_weights(small())
    path = torch_file.save(small().tensors, FILE, compression=compression)
    path.write_bytes(damage(path.read_bytes()))
    message = refusal("convert", "model")
    assert FILE in message and words in message


def test_a_file_under_the_name_of_the_other_format():
    without_weights(small())
    stored.save_file(small().tensors, FILE)
    assert "it is a safetensors file; rename it" in refusal("convert", "model")
    torch_file.save(small().tensors, "model/model.safetensors")
    assert "PyTorch checkpoint" in refusal("convert", "model")


def test_a_changed_byte_of_the_pickle_never_crashes():
    without_weights(small())
    root, records = torch_file.describe(small().tensors)
    generator, sound = random.Random(0), torch_file.pickled(root)
    for _ in range(100):
        content = bytearray(sound)
        content[generator.randrange(len(sound))] = generator.choice([generator.choice(sound), generator.randrange(256)])
        torch_file.write(FILE, {}, records | {"data.pkl": bytes(content)})
        assert subprocess.run(command("inspect", "model"), capture_output=True).returncode in (0, 2)


@pytest.mark.real
@pytest.mark.sanitized
@pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}], ids=["zip", "newest", "old"]
)
def test_files_that_pytorch_wrote(options):
    import torch
    from safetensors.torch import save_file

    checkpoint = small()
    without_weights(checkpoint)
    module = torch.nn.Module()
    state = module.state_dict()  # An OrderedDict, with _metadata.
    for i, (name, values) in enumerate(checkpoint.tensors.items()):
        tensor = torch.tensor(values).to([torch.bfloat16, torch.float16, torch.float32][i % 3])
        state[name] = torch.nn.Parameter(tensor) if i % 2 else torch.stack([tensor.t()] * 2, -1)[..., 1].t()
    if options.get("_use_new_zipfile_serialization", True):
        name = "model.layers.0.mlp.up_proj.weight"
        state[name] = state[name].detach().to(torch.float8_e4m3fn)
        state[f"{name}_scale"] = torch.tensor(0.75)
        config = checkpoint.config | {"quantization_config": {"quant_method": "fp8"}}
        Path("model/config.json").write_text(json.dumps(config))
    torch.save(state, FILE, **options)
    found = conversion()
    save_file({name: tensor.detach().contiguous() for name, tensor in state.items()}, "model/model.safetensors")
    assert found == conversion()

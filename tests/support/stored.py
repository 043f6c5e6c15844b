"""Safetensors files with the types that numpy lacks."""

import json
import struct
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import deserialize

NAMES = {"float32": "F32", "float16": "F16", "int64": "I64", "int32": "I32", "int8": "I8", "uint8": "U8"}
CARRIERS = {name: kind for kind, name in NAMES.items()} | {"BF16": "uint16"}


class Bits(NamedTuple):
    """A tensor of that safetensors type, in unsigned integers of its size."""

    type: str
    array: np.ndarray


def bf16(values):
    """Rounds to the nearest, and ties to even."""
    bits = np.float32(values).view(np.uint32)
    return Bits("BF16", np.uint16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16))


def floats(tensor):
    if isinstance(tensor, Bits):
        assert tensor.type == "BF16"
        return (np.uint32(tensor.array) << 16).view(np.float32)
    return np.float32(tensor)


def in_bf16(checkpoint):
    return replace(checkpoint, tensors={name: bf16(values) for name, values in checkpoint.tensors.items()})


def _bits(tensor):
    return tensor if isinstance(tensor, Bits) else Bits(NAMES[tensor.dtype.name], tensor)


def save_file(tensors, path):
    header, pieces, end = {}, [], 0
    for name, tensor in tensors.items():
        kind, array = _bits(tensor)
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
        pieces.append(array.tobytes())
    text = json.dumps(header).encode()
    Path(path).write_bytes(b"".join([struct.pack("<Q", len(text)), text, *pieces]))


def save(checkpoint, name="model"):
    folder = replace(checkpoint, tensors={}).save(name)
    save_file(checkpoint.tensors, folder / "model.safetensors")
    return folder


def load(folder):
    """The tensors of all its files, as the safetensors library reads them."""
    tensors = {}
    for path in Path(folder).glob("*.safetensors"):
        for name, entry in deserialize(path.read_bytes()):
            array = np.frombuffer(entry["data"], CARRIERS.get(entry["dtype"], "uint8")).reshape(entry["shape"])
            tensors[name] = array if entry["dtype"] in NAMES.values() else Bits(entry["dtype"], array)
    return tensors


def assert_identical(found, wanted):
    """In names, types, shapes and every bit."""
    assert found.keys() == wanted.keys()
    for name in wanted:
        ours, theirs = _bits(found[name]), _bits(wanted[name])
        assert (name, ours.type, ours.array.shape) == (name, theirs.type, theirs.array.shape)
        assert ours.array.tobytes() == theirs.array.tobytes(), name


MXFP4_LEVELS = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def random_mxfp4(random, shape):
    """Blocks of codes, their scales, and the weights that they mean."""
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // 32, 16), np.uint8)
    scales = random.integers(119, 123, blocks.shape[:-1], np.uint8)
    levels = MXFP4_LEVELS[np.stack([blocks & 15, blocks >> 4], -1)].reshape(*scales.shape, 32)
    return blocks, scales, np.ldexp(levels, np.int32(scales)[..., None] - 127).reshape(shape)


def with_mxfp4_experts(checkpoint):
    """A gpt-oss checkpoint as it is released, and the same with plain experts."""
    random = np.random.default_rng(0)
    packed, plain = dict(checkpoint.tensors), dict(checkpoint.tensors)
    for name in [name for name in packed if name.endswith("_proj")]:
        experts, inputs, outputs = _bits(packed.pop(name)).array.shape
        packed[f"{name}_blocks"], packed[f"{name}_scales"], values = random_mxfp4(random, (experts, outputs, inputs))
        plain[name] = values.swapaxes(1, 2).copy()
    config = checkpoint.config | {"quantization_config": {"quant_method": "mxfp4"}}
    return replace(checkpoint, config=config, tensors=packed), replace(checkpoint, tensors=plain)

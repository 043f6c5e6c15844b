"""GGUF files put together byte by byte, so that any part can be wrong."""

import io
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from gguf import GGUFReader

KINDS = ["u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "str", "array", "u64", "i64", "f64"]
FORMATS = dict(zip(KINDS, "BbHhIifB--Qqd", strict=True))
F32, F16, Q8_0, IQ2_XXS = 0, 1, 8, 16


def _text(text):
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def _value(kind, value):
    """A list is an array. The items of an "array" are themselves pairs of a kind and a list."""
    if isinstance(value, list):
        return struct.pack("<IQ", KINDS.index(kind), len(value)) + b"".join(_value(kind, item) for item in value)
    if kind == "array":
        return _value(*value)
    return _text(value) if kind == "str" else struct.pack("<" + FORMATS[kind], value)


@dataclass
class Tensor:
    shape: tuple
    data: bytes
    type: int = F32
    gap: int = 0  # Bytes of nothing before it.
    offset: int | None = None  # What the header says, if not the truth.
    hole: int = 0  # Zero bytes that its data starts with, which take no room on disk.

    @classmethod
    def of(cls, array):
        return cls(array.shape[::-1], array.tobytes(), F16 if array.dtype == np.float16 else F32)


@dataclass
class File:
    keys: dict = field(default_factory=dict)  # Pairs of a kind and a value.
    tensors: dict = field(default_factory=dict)
    version: int = 3
    final_padding: bool = True

    @classmethod
    def read(cls, path):
        reader = GGUFReader(path)
        fields = [item for name, item in reader.fields.items() if not name.startswith("GGUF.")]
        keys = {item.name: (KINDS[item.types[-1]], item.contents()) for item in fields}
        return cls(
            keys, {t.name: Tensor(tuple(map(int, t.shape)), t.data.tobytes(), t.tensor_type) for t in reader.tensors}
        )

    @classmethod
    def read_strictly(cls, path):
        """Its tensors must lie in order, with just the padding that the alignment asks for, also at the end."""
        file = cls.read(path)
        is_canonical = file.encode() == Path(path).read_bytes()  # A diff of megabytes would take pytest minutes.
        assert is_canonical, path
        return file

    def _write_to(self, stream):
        alignment = self.keys.get("general.alignment", ("u32", 32))[1] or 32
        header = b"GGUF" + struct.pack("<IQQ", self.version, len(self.tensors), len(self.keys))
        for name, (kind, value) in self.keys.items():
            header += _text(name) + struct.pack("<I", KINDS.index("array" if isinstance(value, list) else kind))
            header += _value(kind, value)
        end, pieces = 0, []
        for name, tensor in self.tensors.items():
            start = end + -end % alignment + tensor.gap
            rank, offset = len(tensor.shape), start if tensor.offset is None else tensor.offset
            header += _text(name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type, offset)
            pieces.append((bytes(start - end), tensor))
            end = start + tensor.hole + len(tensor.data)
        stream.write(header + bytes(-len(header) % alignment * bool(self.tensors)))
        for padding, tensor in pieces:
            stream.write(padding)
            stream.seek(tensor.hole, io.SEEK_CUR)
            stream.write(tensor.data)
        stream.write(bytes(-end % alignment * self.final_padding))

    def encode(self):
        stream = io.BytesIO()
        self._write_to(stream)
        return stream.getvalue()

    def write(self, name="model.gguf"):
        with open(name, "wb") as stream:
            self._write_to(stream)
            stream.truncate()  # Makes a hole at the end a part of the file.
        return name


def llama():
    """The smallest model that llama.cpp runs: one layer, and 100 tokens."""
    random = np.random.default_rng(0)
    tokens = [*map(chr, range(33, 127)), "Ġ", "Ċ", "ab", "<|start|>", "<|stop|>", "<|im_end|>"]
    keys = {
        "general.architecture": ("str", "llama"),
        "general.name": ("str", "Tiny"),
        "llama.block_count": ("u32", 1),
        "llama.context_length": ("u32", 256),
        "llama.embedding_length": ("u32", 64),
        "llama.feed_forward_length": ("u32", 96),
        "llama.attention.head_count": ("u32", 2),
        "llama.attention.layer_norm_rms_epsilon": ("f32", 1e-5),
        "tokenizer.ggml.model": ("str", "gpt2"),
        "tokenizer.ggml.pre": ("str", "gpt-2"),
        "tokenizer.ggml.tokens": ("str", tokens),
        "tokenizer.ggml.token_type": ("i32", [1] * 97 + [3] * 3),
        "tokenizer.ggml.merges": ("str", ["a b"]),
        "tokenizer.ggml.bos_token_id": ("u32", 97),
        "tokenizer.ggml.eos_token_id": ("u32", 98),
    }
    shapes = {"token_embd": (100, 64), "output_norm": 64, "blk.0.attn_norm": 64, "blk.0.ffn_norm": 64}
    shapes |= {f"blk.0.attn_{part}": (64, 64) for part in ("q", "k", "v", "output")}
    shapes |= {"blk.0.ffn_gate": (96, 64), "blk.0.ffn_up": (96, 64), "blk.0.ffn_down": (64, 96)}
    arrays = {f"{name}.weight": random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    return File(keys, {name: Tensor.of(array) for name, array in arrays.items()})

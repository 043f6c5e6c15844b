"""llama.cpp's own encoders and decoders, from the library beside its programs."""

import ctypes
import os
from functools import cache
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType


@cache
def _library():
    programs = Path(os.environ["LLAMA_JUDGE"]).resolve()
    return ctypes.CDLL(
        str(next(path for f in (programs, programs.parent / "lib") for path in f.glob("libggml-base.*")))
    )


def _pointer(array):
    return None if array is None else ctypes.c_void_p(array.ctypes.data)


def decode(name, blocks):
    """Rows of values, from rows of bytes."""
    values, size = GGML_QUANT_SIZES[GGMLQuantizationType[name]]
    out = np.empty((len(blocks), blocks.shape[1] // size * values), np.float32)
    function = getattr(_library(), "dequantize_row_" + name.lower().replace("_k", "_K"))
    function(_pointer(blocks), _pointer(out), ctypes.c_int64(out.size))
    return out


def encode(name, weights, importance):
    """Rows of bytes, from rows of F32 values. The importance of the columns may be None."""
    kind = GGMLQuantizationType[name]
    values, size = GGML_QUANT_SIZES[kind]
    out = np.empty((len(weights), weights.shape[1] // values * size), np.uint8)
    start_and_shape = map(ctypes.c_int64, (0, *weights.shape))
    _library().ggml_quantize_chunk(int(kind), _pointer(weights), _pointer(out), *start_and_shape, _pointer(importance))
    return out

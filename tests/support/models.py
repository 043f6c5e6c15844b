"""GGUF files as the gguf package reads them, and files that are made to measure."""

from math import prod

import numpy as np
from gguf import GGUFReader, quants

from support import container
from support.programs import run

NEED_IMPORTANCE = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "Q2_K_S", "IQ3_XXS"]
MIXES = [*NEED_IMPORTANCE, "Q1_0", "TQ1_0", "TQ2_0", "MXFP4_MOE", "Q2_K", "IQ3_XS", "IQ3_S", "IQ3_M", "Q3_K_S"]
MIXES += ["Q3_K_M", "Q3_K_L", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q4_K_S", "Q4_K_M", "Q5_0", "Q5_1", "Q5_K_S"]
MIXES += ["Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16", "F32"]


def keys_of(path):
    return {name: field.contents() for name, field in GGUFReader(path).fields.items()}


def types_of(path):
    return {tensor.name: tensor.tensor_type.name for tensor in GGUFReader(path).tensors}


def bytes_of(path):
    return {tensor.name: tensor.data.tobytes() for tensor in GGUFReader(path).tensors}


def values_of(path):
    return {t.name: np.array(quants.dequantize(t.data, t.tensor_type)) for t in GGUFReader(path).tensors}


def converted(checkpoint, *options, name="model"):
    """Saves a tiny checkpoint in the folder `name`, and converts it to `name`.gguf."""
    run("convert", checkpoint.save(name), "-o", f"{name}.gguf", *options)
    return f"{name}.gguf"


def quantized(model, mix, *options, name="out.gguf", **settings):
    run("quantize", *options, model, name, mix, "--force", **settings)
    return name


def write_sparse(keys, shapes, name="model.gguf"):
    """A file of zeros that takes no room. A shape starts with its columns; matrices are F16."""
    file = container.File(keys)
    for tensor, shape in shapes.items():
        kind, width = (container.F16, 2) if len(shape) > 1 else (container.F32, 4)
        file.tensors[tensor] = container.Tensor(shape, b"", kind, hole=prod(shape) * width)
    return file.write(name)


def write_imatrix(means, name="imatrix.gguf"):
    """`means` has, by tensor, a mean square for each column, or a row of those for each expert."""
    keys = {"general.type": ("str", "imatrix"), "imatrix.datasets": ("str", ["texts/some.txt"])}
    file = container.File(keys | {"imatrix.chunk_count": ("u32", 2), "imatrix.chunk_size": ("u32", 512)})
    for tensor, values in means.items():
        file.tensors[f"{tensor}.in_sum2"] = container.Tensor.of(np.float32(values) * 1024)
        file.tensors[f"{tensor}.counts"] = container.Tensor.of(np.full((*values.shape[:-1], 1), 1024, np.float32))
    return file.write(name)


def uneven_importance(model):
    """Mean squares for the layers' matrices, as spread out as real ones are."""
    random = np.random.default_rng(0)
    matrices = [t for t in GGUFReader(model).tensors if len(t.shape) == 2 and t.name.startswith("blk.")]
    return {t.name: random.lognormal(0, 1.5, t.shape[0]).astype(np.float32) for t in matrices}

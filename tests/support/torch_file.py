"""PyTorch's zip files, written without PyTorch, so that any part can be wrong."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

STORAGES = {"float32": "FloatStorage", "float16": "HalfStorage", "int64": "LongStorage", "bool": "BoolStorage"}


@dataclass
class Global:
    module: str
    name: str


@dataclass
class Call:
    function: Global
    arguments: list


@dataclass
class Storage:
    key: str
    values: np.ndarray


class _Pickler(pickle._Pickler):
    def persistent_id(self, value):
        if isinstance(value, Storage):
            return "storage", Global("torch", STORAGES[value.values.dtype.name]), value.key, "cpu", value.values.size

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Global):
            self.write(pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode())
        elif isinstance(value, Call):
            self.save(value.function)
            self.save(tuple(value.arguments))
            self.write(pickle.REDUCE)
        else:
            super().save(value, save_persistent_id)


def pickled(root, protocol=2):
    stream = io.BytesIO()
    _Pickler(stream, protocol).dump(root)
    return stream.getvalue()


def describe(tensors):
    """The dictionary to pickle, and the other records. Views of one array share a storage."""
    root, storages = {}, {}
    for name, view in tensors.items():
        owner = view if view.base is None else view.base
        storage = storages.setdefault(id(owner), Storage(str(len(storages)), owner))
        offset = (view.ctypes.data - owner.ctypes.data) // view.itemsize
        strides = tuple(stride // view.itemsize for stride in view.strides)
        hooks = Call(Global("collections", "OrderedDict"), [])
        arguments = [storage, offset, view.shape, strides, False, hooks]
        root[name] = Call(Global("torch._utils", "_rebuild_tensor_v2"), arguments)
    records = {f"data/{storage.key}": storage.values.tobytes("A") for storage in storages.values()}
    return root, records | {"byteorder": b"little", "version": b"3\n"}


def write(path, root, records, compression=zipfile.ZIP_STORED, protocol=2, comment=b""):
    """A record of None is left out."""
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        archive.comment = comment
        for name, content in ({"data.pkl": pickled(root, protocol)} | records).items():
            if content is not None:
                archive.writestr(f"archive/{name}", content)
    return Path(path)


def save(tensors, path, **options):
    return write(path, *describe(tensors), **options)

"""Environments in which a GPU fails, or in which a stand-in plays a CUDA card."""

import os
import site
from pathlib import Path

from support.programs import BUILD


def with_fault(fault="", **settings):
    """For OpenCL. tests/gpu_faults.c lists the faults."""
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(BUILD / "tests/gpu_faults.so"), "GPU_FAULT": fault, "ASAN_OPTIONS": sanitizer} | settings


def cuda_folder():
    """NVIDIA's packages from PyPI, or else the toolkit. It has `include` and `lib` or `lib64`."""
    packages = [Path(folder) / "nvidia/cu13" for folder in site.getsitepackages()]
    return next((folder for folder in packages if folder.exists()), Path("/usr/local/cuda"))


def with_cuda_stand_in(**settings):
    """tests/gpu/cuda_stand_in.c lists the settings."""
    folders = [BUILD / "tests/cuda_stand_in", cuda_folder() / "lib", cuda_folder() / "lib64"]
    return {"LD_LIBRARY_PATH": ":".join(map(str, folders))} | settings

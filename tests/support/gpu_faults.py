"""Environments in which a GPU fails, or in which a stand-in plays a CUDA card."""

import os
import subprocess
from functools import cache
from pathlib import Path

from support.programs import BUILD, ROOT


def with_fault(fault="", **settings):
    """For OpenCL. tests/gpu_faults.c lists the faults."""
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(BUILD / "tests/gpu_faults.so"), "GPU_FAULT": fault, "ASAN_OPTIONS": sanitizer} | settings


@cache
def cuda_folder():
    """It has NVRTC in `lib`, and headers in `include`."""
    return Path(subprocess.run([ROOT / "scripts/nvrtc"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip())


def with_cuda_stand_in(**settings):
    """tests/gpu/cuda_stand_in.c lists the settings."""
    folders = [BUILD / "tests/cuda_stand_in", cuda_folder() / "lib"]
    return {"LD_LIBRARY_PATH": ":".join(map(str, folders))} | settings

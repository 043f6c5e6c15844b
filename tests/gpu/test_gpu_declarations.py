"""Our own declarations of the GPU libraries, against their makers' headers."""

import subprocess
from pathlib import Path

import pytest

from support.gpu_faults import cuda_folder
from support.programs import ROOT

pytestmark = pytest.mark.real

# A header may give a function's name to a later version of it, which a program must then ask the library for.
CHECKS = """
#define TEXT(name) #name
#define SAME_VALUE(name, value) _Static_assert(name == (value), #name);
#define SAME_FUNCTION(result, name, ...) \\
    _Static_assert(_Generic(&name, result (*)(__VA_ARGS__): sizeof TEXT(name) == sizeof #name), #name);
"""
SIDES = {"from": "src", "to": "dst"}
FIELDS = {"x": "XInBytes", "y": "Y", "memory_type": "MemoryType", "host": "Host", "device": "Device", "pitch": "Pitch"}
COPY_FIELDS = {"width": "WidthInBytes", "height": "Height"} | {
    f"{side}.{field}": prefix + name for side, prefix in SIDES.items() for field, name in FIELDS.items()
}


def check(headers, ours, lines, *flags):
    includes = "".join(f"#include <{header}>\n" for header in [*headers, f"gpu/drivers/{ours}"])
    command = ["gcc", "-std=c11", "-fsyntax-only", "-w", f"-I{ROOT}", *flags, "-xc", "-"]
    done = subprocess.run(command, input=includes + CHECKS + "\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_opencl_and_clblast():
    lines = ["OPENCL_CONSTANTS(SAME_VALUE)", "OPENCL_FUNCTIONS(SAME_FUNCTION)", "CLBLAST_FUNCTIONS(SAME_FUNCTION)"]
    check(["clblast_c.h"], "opencl_api.h", lines, "-DCL_TARGET_OPENCL_VERSION=120")


def test_cuda_and_nvrtc():
    lines = ["CUDA_CONSTANTS(SAME_VALUE)", "CUDA_FUNCTIONS(SAME_FUNCTION)", "NVRTC_FUNCTIONS(SAME_FUNCTION)"]
    lines.append("SAME_VALUE(sizeof(cuda_copy), sizeof(CUDA_MEMCPY2D))")
    for ours, theirs in COPY_FIELDS.items():
        lines.append(f"SAME_VALUE(offsetof(cuda_copy, {ours}), offsetof(CUDA_MEMCPY2D, {theirs}))")
    check(["cuda.h", "nvrtc.h"], "cuda_api.h", lines, f"-I{cuda_folder()}/include")


@pytest.mark.skipif(not Path("/usr/local/cuda/include/cublas_v2.h").exists(), reason="needs the CUDA toolkit")
def test_cublas():
    lines = ["CUBLAS_CONSTANTS(SAME_VALUE)", "CUBLAS_FUNCTIONS(SAME_FUNCTION)"]
    check(["cublas_v2.h"], "cuda_api.h", lines, "-I/usr/local/cuda/include")

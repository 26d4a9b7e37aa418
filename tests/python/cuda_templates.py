"""The kernels of tests/gpu/templates.cu. Compiling them needs no GPU."""

import functools
from pathlib import Path

from cuda.core import Program, ProgramOptions

from cuda_headers import CCCL, CUDA

SOURCE = (Path(__file__).resolve().parents[1] / "gpu/templates.cu").read_text()


def scale_name(x, y):
    """The instance of `scale` for two mdspans."""
    return f"scale<{x.cpp_type}, {y.cpp_type}>"


@functools.cache
def compiled(arch, *names):
    options = ProgramOptions(std="c++17", arch=f"sm_{arch}", include_path=[str(CCCL), str(CUDA)])
    return Program(SOURCE, "c++", options).compile("cubin", name_expressions=names)

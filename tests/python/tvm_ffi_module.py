"""tests/kernels/for_tvm_ffi.cpp, as tvm-ffi itself builds and loads it."""

import functools
import os
import tempfile
from pathlib import Path

import tvm_ffi.cpp

SOURCE = Path(__file__).resolve().parents[1] / "kernels/for_tvm_ffi.cpp"


@functools.cache
def module():
    # tvm-ffi's own cache would mix up the builds of different compilers and versions.
    cache = os.environ.get("DLSPAN_CACHE_DIR") or tempfile.mkdtemp()
    return tvm_ffi.cpp.load_inline(
        "for_tvm_ffi",
        cpp_sources=SOURCE.read_text(),
        extra_cflags=["-O0"],
        build_directory=f"{cache}-tvm-ffi-{tvm_ffi.__version__}",
    )

"""Launches on a GPU

Nanoseconds of host time to queue a kernel of one thread, most of which the driver takes.
cuda.core's `launch` takes no mdspan, so it is compared on pointers.
"""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import dlspan

from ..case import OURS, Call, Case, Trial, versus

SOURCE = """
#include <cuda/std/mdspan>
using Vector =
    cuda::std::mdspan<float, cuda::std::dextents<long long, 1>, cuda::std::layout_stride>;
extern "C" __global__ void on_mdspans(Vector x, float factor, Vector y) { y(0) = factor * x(0); }
extern "C" __global__ void on_pointers(float* x, float factor, float* y) { *y = factor * *x; }
"""
CONFIG = dlspan.LaunchConfig(grid=1, block=1)
FACTOR = np.float32(2)


def missing() -> str | None:
    """Why this topic cannot run here, if it cannot."""
    try:
        dlspan.DeviceMemoryResource(0)
    except (RuntimeError, ValueError) as error:
        return str(error)
    return None


def trial(name: str, contenders: Callable[..., Mapping[str, Call]]) -> Trial:
    """`contenders` gets the kernel, the stream that CuPy has made current, and two arrays."""
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True).use()
    x, y = cupy.full(1, 3, "float32"), cupy.zeros(1, "float32")

    def check(call: Call) -> None:
        y.fill(0)
        call()
        assert y.item() == 6

    kernel = cupy.RawKernel(SOURCE, name, options=("-std=c++17",))
    return Trial(contenders(kernel, stream, x, y), check)


def on_pointers(kernel: Any, stream: Any, x: Any, y: Any) -> Mapping[str, Call]:
    import cuda.core

    device = cuda.core.Device(0)
    device.set_current()
    options = cuda.core.ProgramOptions(arch=f"sm_{device.arch}")
    source = SOURCE[SOURCE.rindex('extern "C"') :]
    theirs = cuda.core.Program(source, "c++", options).compile("cubin").get_kernel("on_pointers")
    queue, config = device.create_stream(stream), cuda.core.LaunchConfig(grid=1, block=1)
    arguments = [x.data.ptr, ctypes.c_float(FACTOR), y.data.ptr]
    return {
        OURS: Call(dlspan.launch, [queue, CONFIG, theirs, *arguments]),
        "cuda.core": Call(cuda.core.launch, [queue, config, theirs, *arguments]),
        "CuPy": Call(kernel, [(1,), (1,), (x, FACTOR, y)]),
    }


def on_new_mdspans(kernel: Any, stream: Any, x: Any, y: Any) -> Mapping[str, Call]:
    view, int64 = dlspan.view, np.int64

    def ours() -> None:
        dlspan.launch(stream, CONFIG, kernel, view(x).as_mdspan(), FACTOR, view(y).as_mdspan())

    def cupys() -> None:
        kernel((1,), (1,), (x.mdspan(index_type=int64), FACTOR, y.mdspan(index_type=int64)))

    return {OURS: Call(ours), "CuPy": Call(cupys)}


CASES = [
    Case(
        "two pointers and a float",
        lambda: trial("on_pointers", on_pointers),
        [versus("cuda.core"), versus("CuPy")],
    ),
    Case(
        "two new mdspans and a float", lambda: trial("on_mdspans", on_new_mdspans), [versus("CuPy")]
    ),
]

"""The kernels of hopper.cu, and their twins for the stand-in."""

import functools
import struct
from pathlib import Path

import machine
import numpy as np
import pytest
from cuda.core import Device, ObjectCode, Program, ProgramOptions

SOURCE = Path(__file__).with_suffix(".cu").read_text()


def require_hopper():
    if Device(0).compute_capability < (9, 0):
        pytest.skip("it needs compute capability 9.0")


@functools.cache
def _cubin():
    options = ProgramOptions(std="c++17", arch=f"sm_{Device(0).arch}")
    return Program(SOURCE, "c++", options).compile("cubin").code


def fresh_kernel(name):
    """It is loaded anew, so no launch has changed its attributes."""
    return ObjectCode.from_cubin(_cubin()).get_kernel(name)


def _floats(pointer, *shape):
    return machine.driver.peek(struct.unpack("P", pointer)[0], shape, "float32")


def _through_shared(out, count):
    _floats(out, 1)[:] = struct.unpack("i", count)


def _count_cluster(out):
    _floats(out, 1)[:] = np.prod(machine.driver.last_launch().cluster)


def _load_tile(tensor_map, row, column, out):
    # See tests/standin/driver/tensor_maps.cpp.
    address, _, rows, pitch = struct.unpack_from("8sQQ24xQ", tensor_map)
    i, j = struct.unpack("ii", row + column)
    _floats(out, 4, 8)[:] = _floats(address, rows, pitch // 4)[i : i + 4, j : j + 8]


if machine.ON_STANDIN:
    machine.driver.add_kernel("through_shared", [8, 4], _through_shared)
    machine.driver.add_kernel("count_cluster", [8], _count_cluster)
    machine.driver.add_kernel("load_tile", [128, 4, 4, 8], _load_tile)

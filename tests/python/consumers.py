"""The two ways in which dlspan reads a tensor, so that each test of a reader covers both."""

import numpy as np
import pytest

import dlspan
from support import kernels


def _read_by_view(x):
    return np.array(dlspan.view(x).to("numpy"))


def _read_by_kernel(x):
    return kernels("probes").clone(x, like="numpy")


def _clear_by_view(x):
    kernels("probes").clear(dlspan.view(x))


def _clear_by_kernel(x):
    kernels("probes").clear(x)


def _clear_by_copy(x):
    dlspan.view(np.zeros((), np.float32)).copy_to(x)


# `read(x)` is a NumPy copy of what dlspan sees, and `clear(x)` sets a float32 tensor to zero.
every_read = pytest.mark.parametrize(
    "read", [_read_by_view, _read_by_kernel], ids=["view", "kernel"]
)
every_write = pytest.mark.parametrize(
    "clear", [_clear_by_view, _clear_by_kernel, _clear_by_copy], ids=["view", "kernel", "copy"]
)


def assert_same(actual, expected):
    """The same dtype, shape and bits."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()

"""A host function from CuTe DSL with --enable-tvm-ffi, through dlspan.wrap."""

import gc

import cutlass
import numpy as np
import pytest
from cutlass import cute
from cutlass.cute.runtime import make_fake_compact_tensor

import dlspan

SIGNATURE = "x[n]: float32, y[n]: x, a: float = 2.0 -> out[n]: x"


@cute.jit
def axpy(out: cute.Tensor, x: cute.Tensor, y: cute.Tensor, a: cutlass.Float32, n: cutlass.Int32):
    for i in range(n):
        out[i] = a * x[i] + y[i]


def wrapped(signature):
    """Nothing else refers to the compiled function."""
    shape, host = (cute.sym_int(),), cutlass.AddressSpace.generic
    tensors = [make_fake_compact_tensor(cutlass.Float32, shape, memspace=host) for _ in range(3)]
    numbers = cutlass.Float32(1), cutlass.Int32(1)
    compiled = cute.compile(axpy, *tensors, *numbers, options="--enable-tvm-ffi")
    return dlspan.wrap(compiled, signature, order=("out", "x", "y", "a", "n"), name="axpy")


def test_function_computes_and_outlives_its_compiler():
    kernel = wrapped(SIGNATURE)
    gc.collect()
    x = np.arange(5, dtype="float32")
    np.testing.assert_array_equal(kernel(x, x + 1), 3 * x + 1, strict=True)


def test_its_own_checks_arrive_as_errors():
    x = np.arange(5, dtype="float64")
    with pytest.raises(ValueError, match=r"axpy\(\): .*float32"):
        wrapped(SIGNATURE.replace("float32", "float64"))(x, x)

"""Kernels from TVM's LLVM target, through dlspan.wrap."""

import numpy as np
import pytest
import tvm
from tvm import te

import dlspan


@pytest.fixture(scope="module")
def matvec():
    m, n = te.var("m"), te.var("n")
    a, x = te.placeholder((m, n), "float32", name="a"), te.placeholder((n,), "float32", name="x")
    k = te.reduce_axis((0, n))
    y = te.compute((m,), lambda i: te.sum(a[i, k] * x[k], axis=k), name="y")
    return tvm.compile(te.create_prim_func([a, x, y]), target="llvm")["main"]


def aligned(values):
    copy = np.from_dlpack(dlspan.empty(values.shape, "float32"))
    copy[...] = values
    return copy


SIGNATURE = "a[m, n]: float32 aligned 64, x[n]: a aligned 64 -> y[m]: a aligned 64"


def test_kernel_computes_into_a_new_output(matvec):
    a, x = aligned(np.arange(15).reshape(3, 5)), aligned(np.arange(5))
    np.testing.assert_array_equal(dlspan.wrap(matvec, SIGNATURE)(a, x), a @ x, strict=True)


def test_its_own_checks_arrive_as_errors(matvec):
    wrong = dlspan.wrap(matvec, "a[m, n]: float32, x[_]: a -> y[m]: a", name="matvec")
    with pytest.raises(ValueError, match=r"matvec\(\): .*x\.shape\[0\]"):
        wrong(aligned(np.ones((3, 5))), aligned(np.ones(4)))


def test_kernel_runs_under_jit(matvec):
    jax = pytest.importorskip("jax")
    a, x = np.arange(15, dtype="float32").reshape(3, 5), np.arange(5, dtype="float32")
    np.testing.assert_array_equal(jax.jit(dlspan.wrap(matvec, SIGNATURE, pure=True))(a, x), a @ x)

"""An argument that a wrapped function returns, whole or in part."""

import gc
import weakref

import numpy as np
import pytest
import torch
import tvm_ffi
from torch.utils._python_dispatch import TorchDispatchMode

from dlspan import wrap
from support import OLD_NUMPY

RETURNS = ["", "-> y", "-> y: tensor strided"]
PARTS = {
    "whole": lambda x: x,
    "rows": lambda x: x[1:],
    "a column": lambda x: x[:, 2],
    "transposed": lambda x: x.T,
    "another dtype": lambda x: x.view("int32"),
}


def returning(part, signature):
    if OLD_NUMPY:
        pytest.skip("its from_dlpack gives a read-only array, which it cannot export")
    return wrap(tvm_ffi.convert(lambda x: tvm_ffi.from_dlpack(part(np.from_dlpack(x)))), signature)


@pytest.mark.readers
@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("returned", RETURNS)
@pytest.mark.parametrize("part", PARTS.values(), ids=list(PARTS))
def test_part_of_an_argument_is_another_object_over_its_memory(make, returned, part):
    base = np.arange(16, dtype="float32").reshape(4, 4)
    x = make(base)[1:]
    y = returning(part, f"x[m, n]: float32 {returned}")(x)
    assert type(y) is type(x)
    assert y is not x
    base += 1
    np.testing.assert_array_equal(np.asarray(y), part(base[1:]), strict=True)


@pytest.mark.readers
@pytest.mark.parametrize("part", PARTS.values(), ids=list(PARTS))
def test_write_to_a_returned_torch_argument_is_seen_by_autograd(part):
    x, weight = torch.ones(3, 4), torch.ones((), requires_grad=True)
    loss = (weight * x).sum()
    returning(part, "x[m, n]: float32")(x).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_returned_array_holds_what_lends_its_memory():
    same = returning(lambda x: x, "x[n]: float32")
    lender = torch.arange(100_000.0)
    result = same(lender.numpy())
    lender.share_memory_().zero_()
    assert result[-1] == 99_999
    lender = bytearray(8)
    result = same(np.ndarray(2, "float32", lender))
    with pytest.raises(BufferError):
        lender.clear()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_undeclared_list_beside_an_output_drops_no_gradient(dtype):
    function = wrap(tvm_ffi.convert(lambda x, y: [x]), f"x[n]: float32 -> y[n]: {dtype}")
    result = function(torch.ones(3, requires_grad=True)).result[0]
    with pytest.raises(RuntimeError, match="has no gradient"):
        result.sum().backward()


def test_recorded_call_leaves_the_arguments_that_it_returns_as_they_were(m):
    leaf, plain = torch.ones(2, requires_grad=True), torch.ones(2)
    results = wrap(m.echo, "a[n], b[n]")(leaf, plain)
    assert all(each.grad_fn is not None for each in results)
    assert (leaf.grad_fn, plain.requires_grad) == (None, False)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("make", [torch.nn.Parameter, lambda x: x.as_subclass(Tagged)])
def test_returned_argument_is_a_plain_tensor(m, make):
    with torch.no_grad():
        y = wrap(m.echo, "x[n]")(make(torch.arange(2.0)))
    assert (type(y), y.requires_grad, y.tolist()) == (torch.Tensor, False, [0, 1])


def test_no_mode_sees_how_an_argument_comes_back(m):
    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, function, *_):
            raise AssertionError(function)

    x = torch.arange(2.0)
    with Refusing():
        y = wrap(m.echo, "x[n]")(x, like="torch")
    assert y.data_ptr() == x.data_ptr()


def test_argument_comes_back_in_the_framework_of_the_results(m, x):
    first, second = wrap(m.echo, "a[n], b[n]")(x, torch.tensor(x))
    assert (type(first), type(second), second.tolist()) == (np.ndarray, np.ndarray, x.tolist())


def test_number_comes_back_as_the_tensor_that_the_function_had(m, x):
    _, y = wrap(m.echo, "a[n]: float32, b[#n]: a strided")(x, 2.5)
    np.testing.assert_array_equal(y, np.full(4, 2.5, "float32"), strict=True)


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_output_that_is_also_returned_is_the_same_memory(m, x, make):
    y, (_, again) = wrap(m.echo, "x[n]: float32 -> y[n]: x")(make(x))
    y[:] = 3
    assert (type(again), again.tolist()) == (type(y), [3] * 4)


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_feeding_a_result_back_makes_no_chain(m, x, make):
    kernel = wrap(m.echo, "x[n]")
    y = kernel(make(x))
    earlier = weakref.ref(y)
    y = kernel(y)
    gc.collect()
    assert (earlier(), y.tolist()) == (None, x.tolist())


def test_argument_that_is_returned_and_kept_outlasts_the_result(m):
    base = np.arange(4, dtype="float32")
    alive = weakref.ref(base)
    wrap(tvm_ffi.convert(lambda x: (m.keep(x), x)[1]), "x[n]: float32")(base)
    del base
    assert (alive() is not None, m.total_kept()) == (True, 6)

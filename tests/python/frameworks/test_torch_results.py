"""A host result for PyTorch is an ordinary tensor. PyTorch's own is tested too, as the model."""

import contextlib

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import dlspan
from dlspan.torch import register
from extensions import extension
from support import kernels

pytestmark = pytest.mark.readers

VALUES = np.arange(15, dtype="f").reshape(3, 5)
STRIDES = {"row_major": (5, 1), "column_major": (1, 3), "padded": (16, 1)}

DIRECT = {
    "declared": lambda kernel, x: kernel("declared")(x),
    "returned": lambda kernel, x: kernel("returned")(x),
    "declared_list": lambda kernel, x: kernel("declared_list")([x, x])[1],
    "returned_list": lambda kernel, x: kernel("returned_list")([x, x])[1],
    "like_declared": lambda kernel, x: kernel("declared")(VALUES, like="torch"),
    "like_returned": lambda kernel, x: kernel("returned")(VALUES, like="torch"),
}
WAYS = DIRECT | {
    "operator_declared": lambda kernel, x: register(kernel("declared"))(x),
    "operator_returned": lambda kernel, x: register(kernel("returned"))(x),
    "operator_list": lambda kernel, x: register(kernel("declared_list"))([x, x])[1],
}


def maker(way, layout):
    """A function that makes a result, and the result's values and strides."""
    x = torch.from_numpy(VALUES)
    if way == "torch":
        return lambda: x.clone(), VALUES, (5, 1)
    if way == "c_api":
        row, module = torch.from_numpy(VALUES[1]), extension("with_c")
        return lambda: module.negate(row), -VALUES[1], (1,)
    lib = dlspan.load(kernels("results"))  # Registering a kernel changes its own call.
    return lambda: WAYS[way](lambda kind: lib[f"{kind}_{layout}"], x), VALUES, STRIDES.get(layout)


def cases(ways, *others):
    listed = [(way, layout) for way in ways for layout in STRIDES]
    return pytest.mark.parametrize(("way", "layout"), listed + [(way, "plain") for way in others])


every_case = cases(WAYS, "c_api", "torch")


def check_ordinary(y, values, strides):
    assert (type(y), y.device.type, y.stride(), y.storage_offset()) == (
        torch.Tensor,
        "cpu",
        strides,
        0,
    )
    assert (y._base, y._is_view(), y.requires_grad, y.grad_fn) == (None, False, False, None)
    assert y.untyped_storage().resizable()
    assert_array_equal(y.tolist(), values)


@every_case
def test_result_is_no_view_and_was_never_written(way, layout):
    make, values, strides = maker(way, layout)
    y = make()
    check_ordinary(y, values, strides)
    assert (y._version, y.is_inference()) == (0, False)


@every_case
def test_result_can_grow(way, layout):
    make, values, strides = maker(way, layout)
    y = make().resize_(1000)
    assert y.untyped_storage().nbytes() == 4000
    assert_array_equal(y.as_strided(values.shape, strides), values)


@every_case
def test_result_joins_autograd_as_a_leaf(way, layout):
    make, values, _ = maker(way, layout)
    y = make().requires_grad_()
    y.square().sum().backward()
    assert_array_equal(y.grad, 2 * values)


@every_case
def test_result_is_freed_with_its_last_reference(way, layout):
    y = maker(way, layout)[0]()
    storage = torch.multiprocessing.reductions.StorageWeakRef(y.untyped_storage())
    assert not storage.expired()
    del y
    assert storage.expired()


@every_case
def test_profiler_sees_the_memory_of_a_result(way, layout):
    make, values, strides = maker(way, layout)
    make()
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        y = make()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    # The last row has its padding too.
    size = values.itemsize * max(np.multiply(values.shape, strides))
    assert sum(event.nbytes() for event in events) == y.untyped_storage().nbytes() == size


@every_case
def test_result_under_inference_mode_is_an_inference_tensor(way, layout):
    make, values, strides = maker(way, layout)
    with torch.inference_mode():
        y = make()
    check_ordinary(y, values, strides)
    assert y.is_inference()


def intercept(_mode, function, _types, args=(), kwargs=None):
    """Spoils any tensor that is made under the mode."""
    result = function(*args, **(kwargs or {}))
    return result.double() if isinstance(result, torch.Tensor) else result


class FunctionMode(TorchFunctionMode):
    __torch_function__ = intercept


class DispatchMode(TorchDispatchMode):
    __torch_dispatch__ = intercept


@contextlib.contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


MODES = {
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "meta_device": lambda: torch.device("meta"),
    "default_dtype": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "deterministic": lambda: setting(torch.use_deterministic_algorithms, True, False),
    "fake": FakeTensorMode,
    "function_mode": FunctionMode,
    "dispatch_mode": DispatchMode,
}


@cases(DIRECT, "c_api")
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_mode_does_not_change_the_result_of_a_direct_call(way, layout, mode):
    make, values, strides = maker(way, layout)
    with mode():
        y = make()
    check_ordinary(y, values, strides)
    assert (y.dtype, y._version) == (torch.float32, 0)


@cases(DIRECT, "c_api")
@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.vmap, torch.func.functionalize])
def test_result_inside_a_transform_is_a_plain_tensor(way, layout, transform):
    make, values, strides = maker(way, layout)
    made = []
    transform(lambda z: made.append(make()) or z.sum())(torch.ones(2))
    assert not torch._C._functorch.is_functorch_wrapped_tensor(made[0])
    check_ordinary(made[0], values, strides)


@pytest.mark.parametrize("way", WAYS)
def test_result_aligned_beyond_pytorchs_allocator_is_right_but_cannot_grow(way):
    y = maker(way, "overaligned")[0]()
    assert (y.data_ptr() % 256, y.stride(), y._version) == (0, (64, 1), 0)
    assert not y.untyped_storage().resizable()
    assert_array_equal(y, VALUES)


@pytest.mark.parametrize("kind", ["declared", "returned"])
@pytest.mark.parametrize("layout", STRIDES)
@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (1, 1)])
def test_smallest_results_are_ordinary_too(kind, layout, shape):
    y = kernels("results")[f"{kind}_{layout}"](torch.ones(shape))
    assert (y.shape, y._version, y.sum()) == (shape, 0, np.prod(shape))
    assert y.resize_(100).untyped_storage().nbytes() == 400

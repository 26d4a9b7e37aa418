"""Kernel calls

Nanoseconds a call, on float32 vectors of four elements. Every contender checks dtype, rank, layout
and length, and keeps the GIL unless the case says otherwise; "dlspan by default" releases it.
"pybind11" takes `array_t`; "pybind11 untyped" takes `py::array` and checks the dtype by hand.
"Cython" uses NumPy's C API, and checks all by hand. "tvm-ffi wrapped" allocates its result with
`empty_like` in a Python wrapper. "C" is hand-written for one tensor type.
q, k and v are slices of one 64 x 48 x 128 tensor, and the kernel touches one element of each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ..arrays import SMALL, Wrap, addition, as_foreign, as_numpy, as_torch, floats, packed_heads
from ..case import DEFAULT, FLOOR, OURS, Call, Case, Trial, faster, versus, within
from ..libraries import dlspan_kernel, extension, tvm_ffi_kernel

Functions = dict[str, Callable[..., Any]]


def add(wrap: Wrap, others: Functions, *, release_gil: bool = False) -> Trial:
    functions = {
        OURS: dlspan_kernel("calls", "add", release_gil=release_gil),
        "tvm-ffi": tvm_ffi_kernel("calls", "add", release_gil=release_gil),
        **others,
    }
    args, check = addition(wrap, SMALL)
    return Trial({name: Call(function, args) for name, function in functions.items()}, check)


def add_numpy() -> Trial:
    others = {
        "nanobind": extension("nanobind_calls").add,
        "pybind11": extension("pybind11_calls").add,
        "pybind11 untyped": extension("pybind11_calls").add_untyped,
        DEFAULT: dlspan_kernel("calls", "add", release_gil=True),
        "Cython": extension("cython_calls").add,
        FLOOR: extension("c_numpy").add,
    }
    return add(as_numpy, others)


def add_numpy_without_gil() -> Trial:
    others = {name: extension(f"{name}_calls").add_without_gil for name in ("nanobind", "pybind11")}
    return add(as_numpy, others, release_gil=True)


def add_torch() -> Trial:
    others = {
        "nanobind": extension("nanobind_calls").add,
        "PyTorch extension": extension("torch_calls").add,
        DEFAULT: dlspan_kernel("calls", "add", release_gil=True),
        FLOOR: extension("c_torch").add,
    }
    return add(as_torch, others)


def add_torch_without_gil() -> Trial:
    others = {
        "nanobind": extension("nanobind_calls").add_without_gil,
        "PyTorch extension": extension("torch_calls").add_without_gil,
    }
    return add(as_torch, others, release_gil=True)


def add_torch_of_shape(*shape: int) -> Trial:
    args, check = addition(as_torch, *shape)
    # An empty tensor from NumPy has memory, which PyTorch's own does not.
    args = [x if x.numel() else torch.empty(shape) for x in args]
    calls = {
        OURS: Call(dlspan_kernel("calls", "add_any_rank"), args),
        "PyTorch extension": Call(extension("torch_calls").add_any_rank, args),
    }
    return Trial(calls, check)


def add_by_table(wrap: Wrap) -> Trial:
    return add(wrap, {FLOOR: extension("c_table").add})


def packed() -> Trial:
    args, check = packed_heads(as_torch)
    calls = {
        OURS: Call(dlspan_kernel("calls", "rotate"), args),
        "tvm-ffi": Call(tvm_ffi_kernel("calls", "rotate"), args),
    }
    return Trial(calls, check)


def negate(wrap: Wrap, empty_like: Callable[[Any], Any], others: Functions) -> Trial:
    negate_into = tvm_ffi_kernel("calls", "negate_into")

    def wrapped(x: Any) -> Any:
        y = empty_like(x)
        negate_into(x, y)
        return y

    values = floats(SMALL)
    x = wrap(values)

    def check(call: Call) -> None:
        y = call()
        assert type(y) is type(x), type(y)
        np.testing.assert_array_equal(np.asarray(y), -values, strict=True)

    functions = {OURS: dlspan_kernel("calls", "negate"), "tvm-ffi wrapped": wrapped, **others}
    functions[DEFAULT] = dlspan_kernel("calls", "negate", release_gil=True)
    return Trial({name: Call(function, [x]) for name, function in functions.items()}, check)


def negate_numpy() -> Trial:
    # tvm-ffi has no allocator for NumPy, so a wrapper is its only way to return an ndarray.
    others = {
        "nanobind": extension("nanobind_calls").negate_numpy,
        "pybind11": extension("pybind11_calls").negate,
        "pybind11 untyped": extension("pybind11_calls").negate_untyped,
        FLOOR: extension("c_numpy").negate,
    }
    return negate(as_numpy, np.empty_like, others)


def negate_torch() -> Trial:
    others = {
        "tvm-ffi": tvm_ffi_kernel("calls", "negate"),
        "nanobind": extension("nanobind_calls").negate_torch,
        "PyTorch extension": extension("torch_calls").negate,
        FLOOR: extension("c_torch").negate,
    }
    return negate(as_torch, torch.empty_like, others)


CASES = [
    Case(
        "packed torch q, k and v, written in place", packed, [faster(3, "tvm-ffi")], headline=True
    ),
    Case(
        "three NumPy arrays",
        add_numpy,
        [
            faster(4, "tvm-ffi", "nanobind", "pybind11"),
            versus("pybind11 untyped"),
            within(1.5, "Cython"),
        ],
        headline=True,
    ),
    Case(
        "three NumPy arrays, GIL released",
        add_numpy_without_gil,
        [versus("tvm-ffi", "nanobind", "pybind11")],
    ),
    Case(
        "three torch tensors, one written",
        add_torch,
        [faster(3, "tvm-ffi"), faster(1, "PyTorch extension")],
        headline=True,
    ),
    Case(
        "three torch tensors, GIL released",
        add_torch_without_gil,
        [versus("tvm-ffi"), versus("PyTorch extension")],
    ),
    Case(
        "three torch tensors of rank 6",
        partial(add_torch_of_shape, 1, 2, 1, 1, 2, 1),
        [within(1, "PyTorch extension")],
    ),
    Case(
        "three empty torch tensors",
        partial(add_torch_of_shape, 0, SMALL),
        [within(1, "PyTorch extension")],
    ),
    Case(
        "three torch tensors, native readers off",
        partial(add_by_table, as_torch),
        [versus("tvm-ffi")],
        environment={"DLSPAN_NATIVE_READERS": "0"},
    ),
    Case(
        "three foreign tensors, by exchange table",
        partial(add_by_table, as_foreign),
        [faster(1, "tvm-ffi")],
    ),
    Case(
        "NumPy array in, new one out",
        negate_numpy,
        [faster(2, "tvm-ffi wrapped", "nanobind", "pybind11"), within(0.8, "pybind11 untyped")],
        headline=True,
    ),
    Case(
        "torch tensor in, new one out",
        negate_torch,
        [faster(2, "tvm-ffi", "tvm-ffi wrapped"), versus("PyTorch extension")],
        headline=True,
    ),
]

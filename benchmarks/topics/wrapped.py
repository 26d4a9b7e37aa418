"""Functions built for tvm-ffi, through dlspan.wrap

Nanoseconds a call, on float32 vectors of four elements. Both contenders call the same function of
the same library, which makes its own checks either way, and keep the GIL unless the case says
otherwise. The CUDA case is host time over an idle driver, as in the topic "cuda". A list's time is
for each of 100 tensors, which tvm-ffi's caller takes out of the array that it gets.
"""

from typing import Any

import numpy as np

import dlspan

from ..arrays import SMALL, Wrap, addition, as_numpy, as_torch, floats
from ..case import OURS, Call, Case, Trial, faster, versus, within
from ..idle import IDLE, launches_on
from ..libraries import tvm_ffi_kernel
from . import cuda


def contenders(function: Any, device: Any, args: list[Any]) -> dict[str, Call]:
    ours = dlspan.wrap(function, "a[n]: float32, b[n]: a, out[n]: a writable", device=device)
    return {OURS: Call(ours, args), "tvm-ffi": Call(function, args)}


def on_host(wrap: Wrap, *, release_gil: bool = False) -> Trial:
    args, check = addition(wrap, SMALL)
    function = tvm_ffi_kernel("calls", "add", release_gil=release_gil)
    return Trial(contenders(function, "cpu", args), check)


def on_device() -> Trial:
    args, check = addition(cuda.ARRAYS.owner, SMALL, make=cuda.ARRAYS.floats)
    calls = contenders(tvm_ffi_kernel("cuda", "add"), "cuda", args)
    return Trial(calls, launches_on(cuda.current_stream(), check))


def returning(name: str, wrap: Wrap, sign: int = 1) -> Trial:
    values, function = floats(SMALL), tvm_ffi_kernel("calls", name)
    functions = {OURS: dlspan.wrap(function, "x[n]: float32"), "tvm-ffi": function}
    return Trial(
        {key: Call(each, [wrap(values)]) for key, each in functions.items()},
        lambda call: np.testing.assert_array_equal(np.from_dlpack(call()), sign * values),
    )


def returning_list(wrap: Wrap) -> Trial:
    rows, function = [floats(SMALL) for _ in range(100)], tvm_ffi_kernel("signatures", "echo")
    functions = {
        OURS: dlspan.wrap(function, "xs[t][n]: float32 -> ys: list[tensor]"),
        "tvm-ffi": lambda xs: list(function(xs)),
    }
    args = [[wrap(row) for row in rows]]
    return Trial(
        {key: Call(each, args, items=len(rows)) for key, each in functions.items()},
        lambda call: np.testing.assert_array_equal([np.from_dlpack(y) for y in call()], rows),
    )


NO_CLIFF = [within(1.5, "tvm-ffi")]

CASES = [
    Case("three NumPy arrays", lambda: on_host(as_numpy), [faster(5, "tvm-ffi")]),
    Case("three torch tensors", lambda: on_host(as_torch), [within(0.26, "tvm-ffi")]),
    Case(
        "three NumPy arrays, without the GIL",
        lambda: on_host(as_numpy, release_gil=True),
        [versus("tvm-ffi")],
    ),
    Case("a new torch tensor, returned", lambda: returning("negate", as_torch, -1), NO_CLIFF),
    Case("a NumPy argument, returned", lambda: returning("same", as_numpy), NO_CLIFF),
    Case("a torch argument, returned", lambda: returning("same", as_torch), NO_CLIFF),
    Case("a list of NumPy arguments, returned", lambda: returning_list(as_numpy), NO_CLIFF),
    Case("a list of torch arguments, returned", lambda: returning_list(as_torch), NO_CLIFF),
]
if cuda.missing() is None:
    CASES += [Case("three torch CUDA tensors", on_device, [faster(3, "tvm-ffi")], environment=IDLE)]

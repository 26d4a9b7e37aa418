"""Spans in nanobind and pybind11 functions

Nanoseconds a call, on float32 vectors of four elements. "dlspan" is a function of the same binding
library whose parameters are spans. "nanobind" takes `nb::ndarray`, and "pybind11" `array_t`.
"""

from functools import partial

import numpy as np

from ..arrays import SMALL, Wrap, addition, as_numpy, as_torch, floats
from ..case import OURS, Call, Case, Trial, faster, versus
from ..libraries import extension


def add(library: str, wrap: Wrap) -> Trial:
    args, check = addition(wrap, SMALL)
    modules = {OURS: extension(f"{library}_spans"), library: extension(f"{library}_calls")}
    return Trial({name: Call(module.add, args) for name, module in modules.items()}, check)


def negate_torch() -> Trial:
    values = floats(SMALL)
    x = as_torch(values)

    def check(call: Call) -> None:
        np.testing.assert_array_equal(call().numpy(), -values, strict=True)

    calls = {
        OURS: Call(extension("nanobind_spans").negate, [x]),
        "nanobind": Call(extension("nanobind_calls").negate_torch, [x]),
    }
    return Trial(calls, check)


CASES = [
    Case(
        "nanobind, three torch tensors",
        partial(add, "nanobind", as_torch),
        [faster(20, "nanobind")],
    ),
    Case("nanobind, three NumPy arrays", partial(add, "nanobind", as_numpy), [versus("nanobind")]),
    Case("nanobind, torch tensor in, new one out", negate_torch, [versus("nanobind")]),
    Case("pybind11, three NumPy arrays", partial(add, "pybind11", as_numpy), [versus("pybind11")]),
]

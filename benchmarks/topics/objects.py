"""Objects

Nanoseconds a call, on three float32 vectors of four elements, with the GIL kept. A method is looked
up on its object in each call. "function" is the same kernel with no object, in a local variable.
A property is a data member, or a getter that shares the object's memory. The constructor's
time includes destroying the object.
"""

from functools import partial
from typing import Any

import dlspan

from ..arrays import SMALL, Wrap, addition, as_numpy, as_torch
from ..case import OURS, Call, Case, Trial, adds_at_most, faster
from ..libraries import build, dlspan_kernel, extension


def call_method(wrap: Wrap, method: str) -> Trial:
    args, check = addition(wrap, SMALL)
    calls = {
        OURS: Call(dlspan.load(build("dlspan_objects")).Adder(), args, method=method),
        "function": Call(dlspan_kernel("calls", "add"), args),
        "nanobind": Call(extension("nanobind_calls").Adder(), args, method=method),
    }
    return Trial(calls, check)


def gauge_classes() -> dict[str, Any]:
    rivals = {name: extension(f"{name}_calls").Gauge for name in BINDERS}
    return {OURS: dlspan.load(build("dlspan_objects")).Gauge, **rivals}


def use_property(*value: int) -> Trial:
    def check(call: Call) -> None:
        assert call() == (None if value else 3)
        assert call.function.level == (*value, 3)[0]

    classes = gauge_classes().items()
    return Trial({name: Call(cls(3), value, attribute="level") for name, cls in classes}, check)


def get_state(framework: str) -> Trial:
    def check(call: Call) -> None:
        call()[0] = 2
        assert call().tolist() == [2, 1, 1, 1]

    solvers = {
        OURS: dlspan.load(build("dlspan_objects"), results=framework).Solver(),
        "nanobind": getattr(extension("nanobind_calls"), f"{framework}_solver")(),
    }
    return Trial({name: Call(each, attribute="state") for name, each in solvers.items()}, check)


def construct() -> Trial:
    def check(call: Call) -> None:
        assert call().level == 3

    return Trial({name: Call(cls, (3,)) for name, cls in gauge_classes().items()}, check)


BINDERS = "nanobind", "pybind11"
TARGETS = [adds_at_most(15, "function"), faster(3, "nanobind")]
CASES = [
    Case("a const method, NumPy", partial(call_method, as_numpy, "add"), TARGETS),
    Case("a non-const method, NumPy", partial(call_method, as_numpy, "add_and_count"), TARGETS),
    Case("a const method, torch", partial(call_method, as_torch, "add"), TARGETS),
    Case("getting a property", use_property, [faster(1, *BINDERS)]),
    Case("setting a property", partial(use_property, 5), [faster(1, *BINDERS)]),
    Case("getting its memory, NumPy", partial(get_state, "numpy"), [faster(1, "nanobind")]),
    Case("getting its memory, torch", partial(get_state, "torch"), [faster(1, "nanobind")]),
    Case("a constructor", construct, [faster(1, *BINDERS)]),
]

"""Methods

Nanoseconds a call, on three float32 vectors of four elements, with the GIL kept. A method is looked
up on its object in each call. "function" is the same kernel with no object, in a local variable.
"""

from functools import partial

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


TARGETS = [adds_at_most(15, "function"), faster(3, "nanobind")]
CASES = [
    Case("a const method, NumPy", partial(call_method, as_numpy, "add"), TARGETS),
    Case("a non-const method, NumPy", partial(call_method, as_numpy, "add_and_count"), TARGETS),
    Case("a const method, torch", partial(call_method, as_torch, "add"), TARGETS),
]

"""No cost grows with the number of elements

Nanoseconds a call on 16 million elements, against the same call on four. The kernel touches one.
"""

from functools import partial

import numpy as np

import dlspan

from ..arrays import SMALL, Wrap, as_numpy, as_torch, floats
from ..case import OURS, Call, Case, Trial, within
from ..libraries import dlspan_kernel

SIZES = {OURS: 1 << 24, "four elements": SMALL}


def call_kernel(wrap: Wrap) -> Trial:
    def check(call: Call) -> None:
        a, b, out = call.args
        out[0] = np.nan
        call()
        assert out[0] == a[0] + b[0]

    kernel = dlspan_kernel("calls", "add_first")
    calls = {name: Call(kernel, [wrap(floats(n)) for _ in range(3)]) for name, n in SIZES.items()}
    return Trial(calls, check)


def make_view(wrap: Wrap) -> Trial:
    def check(call: Call) -> None:
        view, array = call(), np.asarray(call.args[0])
        assert (view.ptr, view.shape) == (array.ctypes.data, array.shape)

    return Trial({name: Call(dlspan.view, [wrap(floats(n))]) for name, n in SIZES.items()}, check)


CASES = [
    Case(f"{job} {framework}", partial(prepare, wrap), [within(1.05, "four elements")])
    for job, prepare in [("call with large", call_kernel), ("view of large", make_view)]
    for framework, wrap in [("NumPy arrays", as_numpy), ("torch tensors", as_torch)]
]

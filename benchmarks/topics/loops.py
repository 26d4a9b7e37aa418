"""Loops over spans

Nanoseconds to add 16,384 floats. Both kernels are called through dlspan; one indexes its
contiguous spans, and the other their raw pointers.
"""

from functools import partial

from ..arrays import addition, as_numpy
from ..case import OURS, Call, Case, Trial, within
from ..libraries import dlspan_kernel


def loop(*shape: int) -> Trial:
    args, check = addition(as_numpy, *shape)
    calls = {
        OURS: Call(dlspan_kernel("loops", f"span_{len(shape)}d"), args),
        "raw pointer": Call(dlspan_kernel("loops", f"pointer_{len(shape)}d"), args),
    }
    return Trial(calls, check)


CASES = [
    Case("loop over a vector", partial(loop, 16384), [within(1.05, "raw pointer")]),
    Case("loop over a matrix", partial(loop, 128, 128), [within(1.05, "raw pointer")]),
]

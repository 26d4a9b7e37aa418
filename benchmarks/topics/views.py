"""Views

Nanoseconds to make one and drop it. The peers are `tvm_ffi.from_dlpack` and cuda.core's
`StridedMemoryView.from_dlpack`, told to order no streams.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
import tvm_ffi
from cuda.core.utils import StridedMemoryView

import dlspan

from ..arrays import SMALL, Wrap, as_numpy, as_torch, floats
from ..case import OURS, Call, Case, Trial, faster, versus, within

# Each function, and its arguments after the tensor.
VIEWERS = {
    OURS: (dlspan.view, []),
    "tvm-ffi": (tvm_ffi.from_dlpack, []),
    "cuda.core": (StridedMemoryView.from_dlpack, [-1]),
}


def assert_describes(view: Any, address: int) -> None:
    array = np.from_dlpack(view)
    assert (array.ctypes.data, array.shape, array.dtype) == (address, (SMALL,), np.dtype("float32"))


def view_again(wrap: Wrap) -> Trial:
    array = floats(SMALL)
    x = wrap(array)
    calls = {name: Call(function, [x, *rest]) for name, (function, rest) in VIEWERS.items()}
    return Trial(calls, lambda call: assert_describes(call(), array.ctypes.data))


def view_new_tensor() -> Trial:
    fresh = partial(torch.empty, SMALL)

    def check(call: Call) -> None:
        x = fresh()
        assert_describes(call(x), x.data_ptr())

    calls = {name: Call(function, rest, fresh=fresh) for name, (function, rest) in VIEWERS.items()}
    return Trial(calls, check)


def export_to_numpy() -> Trial:
    array = floats(SMALL)
    calls = {
        OURS: Call(np.from_dlpack, [dlspan.view(array)]),
        "tvm-ffi": Call(np.from_dlpack, [tvm_ffi.from_dlpack(array)]),
        "NumPy": Call(np.from_dlpack, [array]),
    }
    return Trial(calls, lambda call: assert_describes(call(), array.ctypes.data))


TARGETS = [faster(3, "tvm-ffi"), faster(1, "cuda.core")]

CASES = [
    Case("view of a NumPy array", partial(view_again, as_numpy), TARGETS, headline=True),
    Case("view of a torch tensor", partial(view_again, as_torch), TARGETS, headline=True),
    Case(
        "first view of each torch tensor", view_new_tensor, [versus("tvm-ffi"), versus("cuda.core")]
    ),
    Case("np.from_dlpack(view)", export_to_numpy, [within(1.1, "NumPy")]),
]

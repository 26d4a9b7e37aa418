"""CuPy

Nanoseconds to make one and drop it. The arrays are real ones from CuPy's own pool, which is given
host memory, so no GPU takes part. The current stream is CuPy's own answer.
"""

import ctypes
import sys
from functools import partial
from typing import Any

import numpy as np

import dlspan

from ..case import OURS, Call, Case, Trial, faster, within

SHAPE = (4, 3)
NUMPY = "dlspan, of NumPy"

# A process of its own, since CuPy's calls are redirected before it is imported.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def array_over_host_memory() -> Any:
    """Replaces the few CUDA runtime calls that make a pool. None of them runs while timing."""
    from cupy_backends.cuda.api import runtime

    assert "cupy" not in sys.modules
    word, api = ctypes.c_ssize_t, ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(word, ctypes.py_object)(("PyCapsule_GetName", api))
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", api))
    functions = {
        "getDeviceCount": ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 1),
        "getDevice": ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0),
        "malloc": ctypes.CDLL(None).malloc,
    }
    for name, function in functions.items():
        api.Py_IncRef(ctypes.py_object(function))
        runtime.__pyx_capi__[name] = capsule(function, get_name(runtime.__pyx_capi__[name]), None)
    import cupy

    array = cupy.empty(SHAPE, "float32")
    api.Py_IncRef(ctypes.py_object(array))  # CuPy could not free it.
    return array


def views(**options: Any) -> Trial:
    array, host = array_over_host_memory(), np.empty(SHAPE, "float32")

    def check(call: Call) -> None:
        view = call()
        address = array.data.ptr if call.args[0] is array else host.ctypes.data
        assert (view.ptr, view.shape, view.strides) == (address, SHAPE, (3, 1))

    calls = {OURS: Call(dlspan.view, [array], options), NUMPY: Call(dlspan.view, [host])}
    return Trial(calls, check)


def mdspans() -> Trial:
    array, view, int64 = array_over_host_memory(), dlspan.view, np.int64

    def check(call: Call) -> None:
        mdspan = call()
        fields = np.frombuffer(ctypes.string_at(mdspan.ptr, 40), "int64")
        assert fields.tolist() == [array.data.ptr, *SHAPE, 3, 1]

    calls = {
        OURS: Call(lambda x: view(x, stream=-1).as_mdspan(), [array]),
        "CuPy": Call(lambda x: x.mdspan(index_type=int64), [array]),
    }
    return Trial(calls, check)


CASES = [
    Case("view(x, stream=-1)", partial(views, stream=-1), [within(1.5, NUMPY)], environment=NO_GPU),
    Case("view(x)", views, [within(2, NUMPY)], environment=NO_GPU),
    Case("view(x, stream=-1).as_mdspan()", mdspans, [faster(1, "CuPy")], environment=NO_GPU),
]

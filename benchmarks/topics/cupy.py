"""CuPy

Nanoseconds of host cost over an idle driver, for a call or to make a view and drop it. No GPU takes
part. The arrays are real ones from CuPy's own pool, and the current stream is CuPy's own answer.
The call is on the default stream, since tvm-ffi does not follow CuPy's.
"""

import ctypes
import sys
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

import dlspan

from ..arrays import SMALL, addition
from ..case import OURS, Call, Case, Trial, faster, within
from ..idle import IDLE, DeviceArrays, driver, launches_on
from ..libraries import dlspan_kernel, tvm_ffi_kernel

SHAPE = (4, 3)
NUMPY = "dlspan, of NumPy"


@cache
def import_cupy() -> ModuleType:
    """CuPy's runtime is a static one, so the few calls to it are redirected before import."""
    from cupy_backends.cuda.api import runtime

    assert "cupy" not in sys.modules
    word, api = ctypes.c_ssize_t, ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(word, ctypes.py_object)(("PyCapsule_GetName", api))
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", api))
    for name in ("getDevice", "getDeviceCount", "malloc", "pointerGetMemoryType"):
        signature = get_name(runtime.__pyx_capi__[name])
        runtime.__pyx_capi__[name] = capsule(driver()[f"idle_{name}"], signature, None)
    import cupy

    return cupy


def empty(*shape: int) -> Any:
    array = import_cupy().empty(shape, "float32")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(array))  # CuPy could not free it.
    return array


def add() -> Trial:
    arrays = DeviceArrays(empty, lambda array: array.data.ptr)
    args, check = addition(arrays.owner, SMALL, make=arrays.floats)
    calls = {
        OURS: Call(dlspan_kernel("cuda", "add"), args),
        "tvm-ffi": Call(tvm_ffi_kernel("cuda", "add"), args),
    }
    return Trial(calls, launches_on(0, check))


def views(**options: Any) -> Trial:
    array, host = empty(*SHAPE), np.empty(SHAPE, "float32")

    def check(call: Call) -> None:
        view = call()
        address = array.data.ptr if call.args[0] is array else host.ctypes.data
        assert (view.ptr, view.shape, view.strides) == (address, SHAPE, (3, 1))

    calls = {OURS: Call(dlspan.view, [array], options), NUMPY: Call(dlspan.view, [host])}
    return Trial(calls, check)


def mdspans() -> Trial:
    array, view, int64 = empty(*SHAPE), dlspan.view, np.int64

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
    Case("three CuPy arrays into a device kernel", add, [faster(4, "tvm-ffi")], environment=IDLE),
    Case("view(x, stream=-1)", partial(views, stream=-1), [within(1.5, NUMPY)], environment=IDLE),
    Case("view(x)", views, [within(2, NUMPY)], environment=IDLE),
    Case("view(x, stream=-1).as_mdspan()", mdspans, [faster(1, "CuPy")], environment=IDLE),
]

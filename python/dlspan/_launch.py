"""The steps of `launch` that depend on another library's objects."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from dlspan._core import StridedMemoryView
from dlspan._memory import region_of
from dlspan._types import Device

# The values of cuda::HandleKind.
_FUNCTION, _KERNEL, _UNKNOWN = range(3)
_KINDS = {"CUfunction": _FUNCTION, "CUkernel": _KERNEL}


class Handle(NamedTuple):
    address: int
    kind: int
    #: Whether the object keeps its code loaded, so that the address goes on meaning this kernel.
    is_owned: bool
    is_cooperative: bool = False


def _bare(handle: Any, is_owned: bool) -> Handle:
    kind = _KINDS.get(type(handle).__name__)
    if kind is not None:
        return Handle(int(handle), kind, is_owned)
    if isinstance(handle, bool) or not hasattr(handle, "__index__"):
        raise TypeError(
            f"expected a kernel of cuda.core or CuPy, or its handle, got {type(handle).__name__}"
        )
    return Handle(operator.index(handle), _UNKNOWN, is_owned)


def kernel_handle(kernel: Any) -> Handle:
    """A RawKernel is compiled for the current device, if it has not been."""
    if hasattr(kernel, "enable_cooperative_groups"):
        return Handle(kernel.kernel.ptr, _FUNCTION, True, kernel.enable_cooperative_groups)
    if hasattr(kernel, "linear_launch"):
        return Handle(kernel.ptr, _FUNCTION, True)
    # Streams, buffers and modules have a `handle` too, and the driver would follow it.
    handle = getattr(kernel, "handle", None)
    if type(handle).__name__ in _KINDS or (handle and type(kernel).__name__.endswith("Kernel")):
        return _bare(handle, True)
    return _bare(kernel, False)


def buffer_parts(argument: Any) -> tuple[object, int, Device, object]:
    """What keeps a buffer alive, its address, its device, and its stream if that is known."""
    region = None if isinstance(argument, StridedMemoryView) else region_of(argument)
    if region is not None:
        return region.keeper, region.ptr, region.device, region.stream
    name = type(argument).__name__
    if hasattr(argument, "__dlpack__") or hasattr(argument, "__cuda_array_interface__"):
        raise TypeError(
            f"a pointer to a {name} would lose its shape and strides; pass "
            "dlspan.view(x).as_mdspan(), or dlspan.view(x).ptr for the bare address"
        )
    raise TypeError(
        f"expected an mdspan, a buffer, a Python or NumPy scalar or a ctypes object, got {name}"
    )

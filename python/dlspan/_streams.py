"""The CUDA stream that this thread's kernel calls run on."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Iterator
from typing import Any

from dlspan import _core
from dlspan._types import device_pair


class _Chosen(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, object] = {}


_chosen = _Chosen()


def handle_of(stream: Any) -> int:
    """Takes an integer, anything with `__cuda_stream__`, or a PyTorch or CuPy stream."""
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        version, handle = protocol() if callable(protocol) else protocol
        if version != 0:
            raise ValueError(f"__cuda_stream__ gave version {version}, and dlspan knows only 0")
        return operator.index(handle)
    package = type(stream).__module__.partition(".")[0]
    if hasattr(stream, "cuda_stream"):
        return operator.index(stream.cuda_stream)
    if package == "torch" and hasattr(stream, "native_handle") and stream.device.type == "cuda":
        return operator.index(stream.native_handle)
    if package == "cupy" and hasattr(stream, "ptr"):
        return operator.index(stream.ptr)
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return int(stream)
    if isinstance(stream, bool) or not hasattr(stream, "__index__"):
        raise TypeError(f"expected a CUDA stream or its handle, got {type(stream).__name__}")
    return operator.index(stream)


def chosen_object(device: int) -> object:
    """What was passed to the innermost `use_stream` for `device`, or None."""
    return _chosen.streams.get(device)


def _device_id(device: object) -> int:
    return device if isinstance(device, int) else device_pair(device).id


def _device_of(stream: object, handle: int) -> int:
    # Every device's default stream has the same handle, but PyTorch's object says whose it is.
    index: int = getattr(stream, "device_index", -1)
    return index if index >= 0 else _core.stream_device(handle)


def _choose(device: int, stream: object) -> None:
    _core.choose_stream(device, None if stream is None else handle_of(stream))
    _chosen.streams[device] = stream


@contextlib.contextmanager
def use_stream(stream: object, device: object = None) -> Iterator[None]:
    """Runs this thread's kernel calls on `stream` for the length of a `with` block.

    The choice holds for one device: `device`, else the stream's own, which for a default stream
    that names none is the current device.
    """
    handle = handle_of(stream)
    if handle < 0:
        raise ValueError(f"use_stream needs a stream, not {handle}")
    index = _device_of(stream, handle) if device is None else _device_id(device)
    previous = chosen_object(index)
    _choose(index, stream)
    try:
        yield
    finally:
        _choose(index, previous)


def current_stream(device: object = None) -> int:
    """The handle that `use_stream` chose on this thread for a device, or 0, the default stream."""
    return _core.current_stream(_core.stream_device(0) if device is None else _device_id(device))

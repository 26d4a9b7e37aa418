"""Any framework's tensor into a C++ or CUDA kernel and back, with no copy."""

import importlib
from types import ModuleType

from dlspan._build.compile import build, compile, include_dir
from dlspan._build.errors import CompileError, CompileWarning
from dlspan._core import (
    Kernel,
    LaunchConfig,
    LoadError,
    Mdspan,
    Object,
    StridedMemoryView,
    TensorMap,
    __version__,
    empty,
    get_num_threads,
    launch,
    set_num_threads,
    view,
)
from dlspan._library import Library, load
from dlspan._memory import Buffer, DeviceMemoryResource, HostMemoryResource, MemoryResource
from dlspan._streams import current_stream, use_stream
from dlspan._types import Device, DType
from dlspan._viewable import args_viewable_as_strided_memory
from dlspan._wrap import wrap

__all__ = [
    "Buffer",
    "CompileError",
    "CompileWarning",
    "DType",
    "Device",
    "DeviceMemoryResource",
    "HostMemoryResource",
    "Kernel",
    "LaunchConfig",
    "Library",
    "LoadError",
    "Mdspan",
    "MemoryResource",
    "Object",
    "StridedMemoryView",
    "TensorMap",
    "__version__",
    "args_viewable_as_strided_memory",
    "build",
    "compile",
    "current_stream",
    "empty",
    "get_num_threads",
    "include_dir",
    "launch",
    "load",
    "set_num_threads",
    "use_stream",
    "view",
    "wrap",
]


def __getattr__(name: str) -> ModuleType:
    # These import their frameworks, so they load at first use.
    if name in ("jax", "torch"):
        return importlib.import_module(f"dlspan.{name}")
    raise AttributeError(f"module 'dlspan' has no attribute {name!r}")

"""A call's arguments as Triton, and a kernel's heuristics and hooks, expect them."""

from __future__ import annotations

import contextlib
import importlib
import sys
import weakref
from typing import Any

import triton

from dlspan._core import StridedMemoryView, empty, view
from dlspan._interop.types import DType

_REVOKED = "a Triton kernel's hook kept this view of memory that XLA reuses; keep a clone"


class ReadsElements(Exception):
    """What to launch depends on a tensor's elements, so it cannot be remembered."""


class Tensor:
    """Stands for a tensor of PyTorch's where there is none. Its work is on the default stream."""

    def __init__(self, memory: StridedMemoryView) -> None:
        self._memory = memory
        self.dtype, self.shape, self.ndim = memory.dtype, memory.shape, memory.ndim

    def data_ptr(self) -> int:
        return self._memory.ptr

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._memory.size

    def element_size(self) -> int:
        return self.dtype.itemsize

    def size(self, axis: int | None = None) -> object:
        return self.shape if axis is None else self.shape[axis]

    def stride(self, axis: int | None = None) -> object:
        return self._memory.strides if axis is None else self._memory.strides[axis]

    def set_(self) -> None:
        self._memory = empty(0, self.dtype)
        self.shape, self.ndim = self._memory.shape, self._memory.ndim

    # Autotuning needs these for `reset_to_zero` and `restore_value`.

    def zero_(self) -> None:
        view(self._memory, stream=0)[...] = 0

    def copy_(self, source: Tensor) -> None:
        view(self._memory, stream=0)[...] = source._memory

    def clone(self) -> Tensor:
        made = Tensor(empty(self.shape, self.dtype, self._memory.device, stream=0))
        made.copy_(self)
        return made


def has_torch() -> bool:
    return sys.modules.get("torch") is not None


def _as_torch(memory: StridedMemoryView) -> Any:
    try:
        return memory.to("torch")
    except (BufferError, TypeError, ValueError):
        return None  # PyTorch has no such dtype, or no negative strides.


class Loan:
    """The tensors that one call lends to Python code."""

    def __init__(self, prefers_torch: bool, is_xlas: bool) -> None:
        self._prefers_torch, self._is_xlas = prefers_torch, is_xlas
        self._tensors: list[weakref.ref[Any]] = []
        self._storages: list[Any] = []

    def to_triton(self, value: Any) -> object:
        if type(value) is StridedMemoryView:
            return self._lend(value)
        if type(value) is DType:
            pointer = triton.runtime.jit.mangle_type(triton.MockTensor(value))
            return triton.language.str_to_ty(pointer, None).element_ty
        return tuple(map(self.to_triton, value)) if type(value) is tuple else value

    def _lend(self, memory: StridedMemoryView) -> object:
        tensor = _as_torch(memory) if self._prefers_torch and has_torch() else None
        if tensor is None:
            tensor = Tensor(memory)
        elif self._is_xlas:
            self._storages.append(tensor.untyped_storage())
        self._tensors.append(weakref.ref(tensor))
        return tensor

    def end(self) -> None:
        """Empties what a hook or a traceback has kept. Views of XLA's memory then raise."""
        for each in self._tensors:
            if (kept := each()) is not None:
                kept.set_()
        for storage in self._storages:
            # PyTorch does the same to the outputs of a CUDA graph that is replayed.
            sys.modules["torch"]._C._set_storage_data_ptr_access_error_msg(storage._cdata, _REVOKED)
        self._storages.clear()


def reading_guard() -> contextlib.AbstractContextManager[object]:
    """It raises `ReadsElements` for any operator on a tensor."""
    mode: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

    class Guard(mode):  # type: ignore[misc]
        def __torch_dispatch__(self, operation: object, *rest: object, **named: object) -> None:
            raise ReadsElements(f"a heuristic or the grid runs {operation} on a tensor")

    return Guard()

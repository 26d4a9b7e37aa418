"""Finds this PyTorch's private fields and functions, by comparing with its public answers.

A pointer is followed only after it has been identified. On any surprise there is no layout, and
the public protocol does the work.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch

from dlspan._process.forking import no_fork
from dlspan.torch._exchange import explain
from dlspan.torch._private import no_hooks

_THREAD = "dlspan-torch-layout"


class UnknownLayoutError(Exception):
    pass


def _word(address: int, kind: Any = ctypes.c_uint64) -> int:
    return int(kind.from_address(address).value)


def _first(offsets: Iterable[int], matches: Callable[[int], bool]) -> int:
    """Stops at the first match, so that nothing past the end of a known struct is read."""
    for offset in offsets:
        if matches(offset):
            return offset
    raise UnknownLayoutError


def _probe() -> tuple[int, ...]:
    def make(dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.zeros(2048, dtype=dtype, device="cpu")

    wide = make().as_strided((2, 3, 4, 6, 7), (503, 151, 37, 13, 11), 17)
    narrow = make(torch.complex64).as_strided((9, 8), (19, 23), 29).conj()
    plain = make()
    samples = (wide, narrow, plain)
    with torch.inference_mode():
        inference = make()

    def field(tensor: torch.Tensor, offset: int, kind: Any = ctypes.c_uint64) -> int:
        return _word(tensor._cdata + offset, kind)

    def locate(offsets: range, answer: Callable[[torch.Tensor], Iterable[int]]) -> int:
        return _first(
            offsets,
            lambda at: all(
                field(t, at + 8 * i) == value for t in samples for i, value in enumerate(answer(t))
            ),
        )

    impl = _first(
        range(8, torch._C.TensorBase.__basicsize__, 8),
        lambda at: all(_word(id(t) + at) == t._cdata for t in samples),
    )
    keys = locate(range(8, 256, 8), lambda t: [torch._C._dispatch_keys(t).raw_repr()])
    before_keys = range(8, keys, 8)
    storage = locate(before_keys, lambda t: [t.untyped_storage()._cdata])
    rank = locate(before_keys, lambda t: [t.dim()])
    sizes = locate(before_keys, lambda t: t.shape)
    strides = locate(before_keys, lambda t: t.stride())
    storage_offset = locate(before_keys, lambda t: [int(t.storage_offset())])

    # Two bytes that tell every dtype apart, then the device's type, then its index, -1 on the CPU.
    kinds = [make(dtype) for dtype in (torch.float32, torch.float64, torch.int32, torch.uint8)]
    meta = torch.empty(1, dtype=torch.float32, device="meta")
    codes = _first(
        before_keys,
        lambda at: (
            len({field(t, at, ctypes.c_uint16) for t in kinds}) == len(kinds)
            and {field(t, at + 2, ctypes.c_uint16) for t in kinds} == {0xFF00}
            and field(wide, at, ctypes.c_uint32) == field(plain, at, ctypes.c_uint32)
            and field(meta, at, ctypes.c_uint16) == field(plain, at, ctypes.c_uint16)
            and field(meta, at + 2, ctypes.c_uint8) != 0
        ),
    )

    ordered = (*samples, plain.view(2, -1), plain.view(2, -1).T)
    contiguous = _first(
        range(codes + 4, keys),
        lambda at: all(field(t, at, ctypes.c_uint8) & 1 == t.is_contiguous() for t in ordered),
    )

    leaf = make()
    empty = [at for at in before_keys if field(leaf, at) == 0]
    leaf.requires_grad_()
    autograd = _first(empty, lambda at: field(leaf, at) != 0 and field(leaf[1:], at) != 0)

    detached = plain.detach()
    counter = _first(
        before_keys,
        lambda at: (
            field(inference, at) == 0
            and 0 != field(plain, at) == field(detached, at) != field(wide, at)
        ),
    )
    for tensor, writes in ((plain, 7), (wide, 11)):
        for _ in range(writes):
            torch.autograd.graph.increment_version(tensor)
    version = _first(
        range(8, 32, 4),
        lambda at: all(
            _word(field(t, counter) + at, ctypes.c_uint32) == t._version for t in (plain, wide)
        ),
    )

    def in_storage(tensor: torch.Tensor, offset: int, kind: Any = ctypes.c_uint64) -> int:
        return _word(field(tensor, storage) + offset, kind)

    storages = [(t, t.untyped_storage()) for t in samples]
    data = _first(
        range(8, 64, 8), lambda at: all(in_storage(t, at) == s.data_ptr() for t, s in storages)
    )
    size = _first(
        range(data, 96, 8), lambda at: all(in_storage(t, at) == s.nbytes() for t, s in storages)
    )
    lazy, forbidden = make()._lazy_clone(), make()
    torch._C._set_throw_on_mutable_data_ptr(forbidden)
    guarded = _first(
        range(size + 8, size + 16),
        lambda at: (
            [in_storage(t, at, ctypes.c_uint8) for t in (plain, lazy, forbidden)] == [0, 1, 1]
        ),
    )
    storage_object = _first(
        range(size, 128, 8), lambda at: all(in_storage(t, at) == id(s) for t, s in storages)
    )
    if in_storage(make(), storage_object) != 0:
        raise UnknownLayoutError
    tensor_fields = (keys, codes, storage, rank, sizes, strides, storage_offset, autograd, counter)
    storage_fields = (data, guarded, storage_object)
    return (impl, *tensor_fields, contiguous, *storage_fields, version, _max_rank(sizes))


class _Integers(ctypes.Structure):
    """c10::IntArrayRef"""

    _fields_ = (("data", ctypes.c_uint64), ("size", ctypes.c_uint64))


def _max_rank(sizes: int) -> int:
    """The most axes that can be read.

    A tensor holds five. With more, the field `sizes` points to the extents and then the strides.
    """
    inline, most = 5, 64
    try:
        c10 = ctypes.PyDLL("libc10.so", os.RTLD_NOLOAD)
        getters = [c10[f"_ZNK3c1010TensorImpl{x}_customEv"] for x in ("12sizes", "14strides")]
    except (OSError, AttributeError):
        return inline
    for getter in getters:
        getter.argtypes, getter.restype = [ctypes.c_void_p], _Integers
    for rank in (inline + 1, most):
        tensor = torch.empty((1,) * rank, device="cpu")
        axes = _word(tensor._cdata + sizes)
        if [getter(tensor._cdata).data for getter in getters] != [axes, axes + 8 * rank]:
            return inline
    return most


def _bits(*keys: str) -> int:
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, each)) for each in keys)
    return functools.reduce(operator.or_, (each.raw_repr() for each in sets))


def _find_keys() -> tuple[Any, Any, int]:
    """Two steps from a tensor to its keys, and those of plain tensors on the host and on CUDA."""
    backends = ("CPU", "CUDA")
    names = [prefix + each for each in backends for prefix in ("", "Autograd", "Autocast")]
    try:
        ordinary = _bits("ADInplaceOrView", *names)
        return torch._C._dispatch_keys, torch._C.DispatchKeySet.raw_repr, ordinary
    except AttributeError:
        return _is_unusual, int, 0


def _is_unusual(tensor: torch.Tensor) -> bool:
    with no_hooks():
        return explain(tensor) is not None or tensor.is_conj() or tensor.is_neg()


def _thread_fields() -> tuple[int, ...]:
    """The fields of TorchThread::Fields, or none.

    A thread has two words: how the keys that it includes and excludes differ from the default.
    """
    try:
        c10 = ctypes.PyDLL("libc10.so", os.RTLD_NOLOAD)
        words = (ctypes.c_uint64 * 2).in_dll(c10, "_ZN3c104impl26raw_local_dispatch_key_setE")
    except (OSError, ValueError):
        return ()

    harmless, autocast = _bits("ADInplaceOrView"), _bits("AutocastCPU", "AutocastCUDA")
    agrees = list(words) == [0, 0]
    with torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.Python):
        agrees &= list(words) == [_bits("Python"), 0]
    with torch.inference_mode():
        agrees &= words[0] == harmless and not words[1] & autocast
    torch.set_autocast_enabled("cpu", True)  # for this thread, which is about to end
    agrees &= list(words) == [0, _bits("AutocastCPU")]
    torch.set_autocast_enabled("cpu", False)
    return (harmless, autocast) if agrees else ()


def _autograd_functions() -> tuple[int, int]:
    """The addresses of `TensorImpl::requires_grad` and `GradMode::is_enabled`, or zeros."""
    try:
        c10 = ctypes.PyDLL("libc10.so", os.RTLD_NOLOAD)
        requires_grad = c10["_ZNK3c1010TensorImpl13requires_gradEv"]
        is_enabled = c10["_ZN3c108GradMode10is_enabledEv"]
    except (OSError, AttributeError):
        return 0, 0
    requires_grad.argtypes = [ctypes.c_void_p]
    requires_grad.restype = is_enabled.restype = ctypes.c_bool
    leaf, plain = torch.zeros(2, device="cpu", requires_grad=True), torch.zeros(2, device="cpu")
    samples = [leaf, leaf[1:], leaf * 2, plain, plain[1:]]
    agrees = all(requires_grad(each._cdata) == each.requires_grad for each in samples)
    for enabled in (False, True):
        with torch.set_grad_enabled(enabled):
            agrees &= is_enabled() == enabled
    first, second = (
        ctypes.cast(f, ctypes.c_void_p).value or 0 for f in (requires_grad, is_enabled)
    )
    return (first, second) if agrees else (0, 0)


def _owner_fields() -> tuple[int, ...]:
    """The fields of TorchPins::Fields, or none.

    A storage's data pointer is followed by a deleter and the context that it is called with.
    """
    plain = [torch.zeros(size, device="cpu") for size in (16, 4096)]
    lazy = torch.zeros(16, device="cpu")._lazy_clone()

    def field(tensor: torch.Tensor, offset: int) -> int:
        return _word(tensor.untyped_storage()._cdata + offset)

    at = [at for at in range(8, 64, 8) if all(field(t, at) == t.data_ptr() for t in plain)]
    if len(at) != 2 or at[1] - at[0] not in (8, 16):
        return ()
    context, deleter = at[1], 2 * at[0] + 24 - at[1]
    try:
        known = ctypes.PyDLL("libc10.so", os.RTLD_NOLOAD)["_ZN3c104impl3cow11cow_deleterEPv"]
    except (OSError, AttributeError):
        return ()
    agrees = field(lazy, deleter) == ctypes.cast(known, ctypes.c_void_p).value
    agrees &= field(plain[0], deleter) == field(plain[1], deleter) != field(lazy, deleter)
    return (context, deleter, field(plain[0], deleter)) if agrees else ()


@functools.cache
def offsets() -> tuple[object, ...] | None:
    """TorchLayout's offsets, its functions and the fields of pins and threads, or None."""
    if not ORDINARY_KEYS:
        return None
    # A thread would wait for ever: to start, or for the one whose collection ran this finaliser.
    if sys.is_finalizing() or threading.current_thread().name == _THREAD:
        return None
    found: list[tuple[object, ...]] = []

    def run() -> None:
        with contextlib.suppress(Exception):
            found.append((*_probe(), *_autograd_functions(), _owner_fields(), _thread_fields()))

    # PyTorch's modes (fake tensors, inference, vmap, tracing) all belong to a thread, and the
    # caller may be inside any of them.
    thread = threading.Thread(target=run, name=_THREAD)
    # The child of a fork would find PyTorch's own locks taken, on the path that its probe takes.
    with no_fork, contextlib.suppress(RuntimeError):
        thread.start()
        thread.join()
    return found[0] if found else None


def _find_allocators() -> tuple[Any, Any]:
    """The functions by which Inductor's code allocates, which skip the dispatcher and its modes."""
    try:
        guards: Any = torch._C._dynamo.guards
        made = guards._empty_strided_cpu((2, 3), (1, 2), torch.int16)
        with torch._C.DisableTorchFunction():
            found = type(made), made.shape, made.stride(), made.dtype, made.is_cpu
        if found == (torch.Tensor, (2, 3), (1, 2), torch.int16, True):
            return guards._empty_strided_cpu, guards._empty_strided_cuda
    except Exception:  # The public function then does the work.
        pass
    return None, None


empty_strided_cpu, empty_strided_cuda = _find_allocators()
dispatch_keys, raw_keys, ORDINARY_KEYS = _find_keys()

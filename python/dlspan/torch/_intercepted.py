"""A kernel's own call, when autograd, a tracer, autocast or the profiler intercepts it."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from dlspan._core import Kernel, view
from dlspan._interop.copies import readable_copy
from dlspan._kernel.options import (
    AUTOCAST,
    CONVERTS,
    COPIES,
    GRADIENT,
    MIXED,
    PROFILER,
    STAND_IN,
    SUBCLASS,
    TANGENT,
    TRACER,
    objection,
    options_of,
    remedy,
)
from dlspan.torch._exchange import has_tangent, is_wrapper, objection_to_write
from dlspan.torch._operands import TorchOperands, tensors_in
from dlspan.torch._private import is_tracing, is_transformed, is_transforming, no_hooks, profile
from dlspan.torch._recording import Recording
from dlspan.torch._schema import decides_framework

if TYPE_CHECKING:
    from dlspan.torch._bridge import Bridge
    from dlspan.torch._shortcuts import EagerBridge

_recordings: weakref.WeakKeyDictionary[Kernel, Recording] = weakref.WeakKeyDictionary()


def bridge_of(kernel: Kernel) -> EagerBridge | str | None:
    """None if the kernel is not traceable, and the reason if it cannot be an operator."""
    if kernel._traceable is None:
        return None
    adapters = kernel._traceable.adapters
    found: EagerBridge | str | None = adapters.get("torch")
    if found is None or (not isinstance(found, str) and found.operator.is_retired):
        from dlspan.torch._shortcuts import EagerBridge

        options = options_of(kernel, "torch")
        try:
            found = options and EagerBridge(kernel, options)
        except TypeError as refusal:
            found = str(refusal)
        adapters["torch"] = found
    return found


class Adapter(TorchOperands):
    """The extension makes the usual recorded call itself, with `recorder`. All else is `call`'s."""

    def recorder(self, kernel: Kernel) -> Callable[..., Any] | None:
        return _recording(kernel).after if decides_framework(kernel) else None

    def call(self, kernel: Kernel, mode: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if mode & PROFILER:
            with profile(f"dlspan::{kernel.__qualname__}", args):
                return kernel._call(mode & ~PROFILER, *args, **kwargs)
        if mode & TRACER and is_transforming():
            _check_none_captured(kernel, args, kwargs)
        if kernel._traceable is None:
            return _call_unseen(kernel, mode, args, kwargs, None)
        bridge = bridge_of(kernel)
        assert bridge is not None
        if isinstance(bridge, str):
            return _call_unseen(kernel, mode, args, kwargs, bridge)
        if mode & (STAND_IN | SUBCLASS) and not mode & (TRACER | TANGENT | AUTOCAST | MIXED):
            result = bridge.call_briefly(mode, args, kwargs)
            if result is not NotImplemented:
                return result
        given = bridge.by_name(args, kwargs)
        if mode & MIXED:
            given = _as_torch(bridge, given, mode)
        if not bridge.is_ours(given):
            why = "its tensors and its results must all be PyTorch's"
            return _call_unseen(kernel, mode, args, kwargs, why)
        given.pop("like", None)
        if not mode & (TRACER | STAND_IN | SUBCLASS | TANGENT):
            _, arguments = kernel._resolve(self, mode, **given)
            run = bridge.direct_call(mode & COPIES)
            return _recording(kernel).record(run, arguments) if mode & GRADIENT else run(*arguments)
        return bridge.call(self, mode, given)


ADAPTER = Adapter()


def _recording(kernel: Kernel) -> Recording:
    known: Any = _recordings if kernel._traceable is None else kernel._traceable.adapters
    key = kernel if kernel._traceable is None else "torch.autograd"
    recording: Recording | None = known.get(key)
    if recording is None:
        recording = known[key] = Recording(kernel, options_of(kernel, "torch"))
        if kernel._traceable is None and not recording.opaque.may_carry_gradient:
            kernel._mode &= ~(GRADIENT | TANGENT)
    return recording


def _check_none_captured(kernel: Kernel, args: Any, kwargs: dict[str, Any]) -> None:
    opaque = _recording(kernel).opaque
    given = dict(zip(opaque.names, args, strict=False)) | kwargs
    for name in opaque.written:
        for each in tensors_in([given.get(name)]):
            if reason := objection_to_write(each):
                raise ValueError(f"{kernel.__qualname__}(): {name}: {reason}")


def _as_torch(bridge: Bridge, given: dict[str, Any], mode: int) -> dict[str, Any]:
    """With torch tensors over the other frameworks' inputs, if the results are to be PyTorch's."""
    found = bridge.operands(given)
    if not found or not isinstance(found[0], torch.Tensor):
        return given
    foreign = {id(each) for each in found if not isinstance(each, torch.Tensor)}

    # What a backward saves must not change, and another framework's tensor has no version to tell.
    def convert(value: Any, copy: bool) -> Any:
        if isinstance(value, list | tuple):
            return [convert(each, copy) for each in value]
        if id(value) not in foreign:
            return value
        try:
            return view(value).to("torch", copy=copy)
        except BufferError:
            if not (mode & CONVERTS and copy and (readable := readable_copy(value))):
                raise
            return view(readable[0]).to("torch")

    names = given.keys() & bridge.tensors - {name for _, name in bridge.outputs}
    return given | {name: convert(given[name], name not in bridge.written) for name in names}


def _call_unseen(
    kernel: Kernel, mode: int, args: Any, kwargs: dict[str, Any], obstacle: str | None
) -> Any:
    """The direct call, unless it would mislead. Only a traceable kernel has an `obstacle`."""
    if mode & TRACER and _is_making_graph():
        raise RuntimeError(
            f"PyTorch cannot trace {kernel.__qualname__}(): {_why(kernel, obstacle)}"
        )
    run = functools.partial(kernel._call, mode & COPIES)
    try:
        if not mode & GRADIENT and not (mode & TANGENT and _has_tangents(args, kwargs)):
            return run(*args, **kwargs)
        return _recording(kernel).opaque.record(run, args, kwargs)
    except (BufferError, TypeError) as error:
        if mode & STAND_IN and any(map(_stands_in, [*args, *kwargs.values()])):
            error.args = (f"{str(error).partition('; ')[0]}; {_why(kernel, obstacle)}",)
        raise


def _why(kernel: Kernel, obstacle: str | None) -> str:
    return obstacle or objection(kernel) or remedy("torch")


def _has_tangents(args: Any, kwargs: dict[str, Any]) -> bool:
    return any(map(has_tangent, tensors_in([*args, *kwargs.values()])))


def _is_making_graph() -> bool:
    tracing = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return is_tracing() or (tracing is not None and tracing.get_proxy_mode() is not None)


def _stands_in(value: object) -> bool:
    """Whether it is, or holds, a tensor that only an operator can take."""
    if isinstance(value, list | tuple):
        return any(map(_stands_in, value))
    if not isinstance(value, torch.Tensor):
        return isinstance(value, torch.fx.Proxy)
    with no_hooks():
        return is_wrapper(value) or is_transformed(value) or value.is_meta

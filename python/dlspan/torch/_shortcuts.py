"""Eager calls on meta tensors, DTensors and subclasses. Only a new kind goes the long way."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dlspan._core import Kernel
from dlspan._kernel.options import (
    CONVERTS,
    COPIES,
    DISPATCH_MODES,
    GRADIENT,
    REALIGNS,
    RELAYOUTS,
    STAND_IN,
    SUBCLASS,
    Options,
)
from dlspan._kernel.signature import results_of
from dlspan.torch._bridge import Bridge
from dlspan.torch._memo import Answers, unchecked_numbers
from dlspan.torch._operands import OPERANDS, tensors_in
from dlspan.torch._operator import Operator
from dlspan.torch._private import has_function_mode, has_sharding_rule, is_transforming, local_part
from dlspan.torch._schema import map_tensors
from dlspan.torch._sharding import Split, dtensor_class, placing_of

#: It takes a call's positional and keyword arguments, and may decline with NotImplemented.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_VALUES = frozenset((bool, int, float, complex, str, type(None), torch.dtype))
_LONGEST_LIST = 1024


class _NoKind(Exception):
    """The call has an argument that no key can stand for."""


class EagerBridge(Bridge):
    """It also has shortcuts, for the calls that nothing casts or traces."""

    def __init__(self, kernel: Kernel, options: Options) -> None:
        super().__init__(kernel, options)
        self._known: Answers[Shortcut] = Answers()
        self._kinds: dict[str, Callable[[Any], object]] = dict.fromkeys(self.names, _kind)
        self._kinds |= dict.fromkeys(unchecked_numbers(self.description), _number_kind)
        self._kinds |= dict.fromkeys(self.tensors, _operand_kind)

    def call_briefly(self, mode: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """NotImplemented leaves the call to the operator."""
        if is_transforming() or "like" in kwargs:
            return NotImplemented
        kinds = self._kinds
        try:
            key = mode, has_function_mode(), *map(operator.call, kinds.values(), args)
            for name, value in kwargs.items():
                key += name, kinds[name](value)
        except _NoKind:
            return NotImplemented
        shortcut = self._known.get(key) or self._known.add(key, self._find(mode, args, kwargs))
        return shortcut(args, kwargs)

    def _find(self, mode: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Shortcut:
        given = self.by_name(args, kwargs)
        if not self.is_ours(given):
            return _decline
        found, tensors = None, tensors_in(given.values())
        # Otherwise a mode or a subclass must see the operator.
        if mode & DISPATCH_MODES & ~GRADIENT == STAND_IN and not has_function_mode():
            if all(type(each) is dtensor_class() for each in tensors):
                found = _on_shards(self, mode, given)
            elif all(map(_is_meta, tensors)) and not mode & GRADIENT:
                found = _on_meta(self, mode, given)
        return found or _as_given(self, mode, given) or _decline


def _is_meta(x: torch.Tensor) -> bool:
    return type(x) in _TENSORS and x.is_meta and x.layout is torch.strided and not x.is_nested


def _kind(value: Any, is_item: bool = False) -> object:
    cls = type(value)
    if _is_meta(value):
        return value.shape, value.stride(), value.dtype
    if cls in _VALUES:
        return cls, value
    if cls is dtensor_class():
        return value.shape, value.dtype, placing_of(value)
    if issubclass(cls, torch.Tensor):
        return cls
    if cls in (list, tuple) and len(value) <= _LONGEST_LIST and not is_item:
        return list, *[_kind(each, True) for each in value]
    raise _NoKind


def _number_kind(value: Any) -> object:
    """For a number that matters only by its type and range, and may be new in each call."""
    if type(value) is int:
        return int, value < 0, max(value, ~value).bit_length()
    return float if type(value) is float else _kind(value)


def _operand_kind(value: Any) -> object:
    """In a tensor's place, a larger float may overflow the dtype."""
    return float if type(value) is float and abs(value) <= 1 else _kind(value)


def _decline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return NotImplemented


def _as_given(bridge: Bridge, mode: int, given: dict[str, Any]) -> Shortcut | None:
    """Calls the operator, if it takes the arguments as they are."""
    if mode & (RELAYOUTS | CONVERTS) or any(name in given for _, name in bridge.outputs):
        return None
    resolved = bridge.by_name(bridge.kernel._resolve(OPERANDS, mode, **given)[1], {})
    for name, each in given.items():
        is_widened = type(each) is int and type(resolved[name]) is float
        if not is_widened and _kind(resolved[name]) != _kind(each):
            return None
    bridge.operator.prepare()
    overload, unpack = bridge.overload, bridge.operator.definition.schema.unpack
    if not bridge.returns_tuple:
        return lambda args, kwargs: overload(*args, **kwargs)
    return lambda args, kwargs: bridge.pack([*unpack(overload(*args, **kwargs))])


def _on_meta(bridge: Bridge, mode: int, given: dict[str, Any]) -> Shortcut | None:
    """Makes tensors like those of this call's results."""
    changes = bridge.operator.definition.schema.written or tensors_in(
        given.get(name) for _, name in bridge.outputs
    )
    if changes or bridge.result_count != len(bridge.outputs):
        return None
    makers = [
        map_tensors(_maker_like, x) for x in bridge.unpack(bridge.call(OPERANDS, mode, given))
    ]
    if not bridge.returns_tuple and makers and callable(make := makers[0]):
        return lambda args, kwargs: make()
    return lambda args, kwargs: bridge.pack([map_tensors(lambda f: f(), x) for x in makers])


def _maker_like(x: torch.Tensor) -> Callable[[], torch.Tensor]:
    return functools.partial(
        torch.empty_strided, x.shape, x.stride(), dtype=x.dtype, device=x.device
    )


def _on_shards(bridge: Bridge, mode: int, given: dict[str, Any]) -> Shortcut | None:
    """Calls the kernel on the local parts, if the default rule would move none of them."""
    _, arguments = bridge.kernel._resolve(OPERANDS, mode, **given)
    filler = bridge.filler(arguments)
    filler.prepare()
    schema = filler.definition.schema
    # The operator checks that a tensor which the function returns shares no memory.
    if any(each.kind == "tensor" for each in bridge.description.overloads[0].results):
        return None
    if not filler.sharding.is_in_use or (mode & GRADIENT and schema.written):
        return None
    if has_sharding_rule(filler.overload):
        return None
    split = filler.sharding.split_for(schema.bind(*bridge.arranged(arguments)[:2]))
    return _LocalCall(bridge, filler, mode, split).call if split.moves_nothing else None


class _LocalCall:
    """A kind of call on DTensors that the kernel makes on their local parts."""

    def __init__(self, bridge: Bridge, filler: Operator, mode: int, split: Split) -> None:
        self._bridge, self._filler, self._mode, self._split = bridge, filler, mode, split
        self._overload, self._schema = filler.overload, filler.definition.schema
        self._names = tuple(results_of(bridge.kernel))
        # A local part may itself stand for another tensor.
        self._kernel = bridge.direct_call(mode & COPIES | REALIGNS | STAND_IN | SUBCLASS)
        if self._schema.written:
            self._kernel = functools.partial(_without_grad, self._kernel)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if has_sharding_rule(self._overload):  # One may be registered at any time.
            return NotImplemented
        if not self._mode & GRADIENT:
            return self._run(args, kwargs)
        _, arguments = self._bridge.kernel._resolve(OPERANDS, self._mode, *args, **kwargs)
        resolved = self._bridge.arranged(arguments)[:2]
        recording = self._filler.autograd.recording
        return recording.record(lambda *_, **__: self._run(*resolved), arguments)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        bridge, schema, local, whole = self._bridge, self._schema, self._local, self._split.whole
        result = self._kernel(*map(local, args), **{name: local(x) for name, x in kwargs.items()})
        if schema.written:
            schema.mark_written(bridge.by_name(args, kwargs))
        return bridge.pack(
            [
                kwargs[name] if name in schema.filled else map_tensors(whole, each, name)
                for name, each in zip(self._names, bridge.unpack(result), strict=True)
            ]
        )

    def _local(self, value: Any) -> Any:
        if type(value) is self._split.cls:
            return local_part(value)
        return [*map(self._local, value)] if type(value) in (list, tuple) else value


def _without_grad(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with torch.no_grad():
        return call(*args, **kwargs)

"""What Dynamo traces in place of a kernel's call. Importing this imports Dynamo.

Dynamo runs the resolver on tokens, which are constants that stand for the arguments. It answers
with tokens too, and those say what to trace. A token is a tuple that starts with its kind, and its
`slot` is an index among the values that are not constants.
"""

# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

import contextlib
import os
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from dlspan._core import Kernel, StridedMemoryView
from dlspan._interop.types import DType
from dlspan._kernel.options import remedy
from dlspan.torch._bridge import bridge_by_key, is_torch
from dlspan.torch._operands import (
    TorchOperands,
    device_beside,
    known_numbers,
    torch_dtype,
    unknown_number,
)

_Token = tuple[Any, ...]
_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64}
#: Whether a function with a constant result may take any object.
_PASSES_OBJECTS = torch.__version__ >= "2.16"


@torch.compiler.disable(
    reason="PyTorch cannot trace this call of a dlspan kernel. Its arguments must fit, its tensors "
    "be PyTorch's, and its scalars Python's; it may take no callback; "
    f"and {remedy('torch')}"
)
def _call_outside_the_graph(kernel: Kernel, args: Any, kwargs: dict[str, Any]) -> Any:
    return kernel(*args, **kwargs)


def trace(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    bridge = kernel._operator
    like = kwargs.get("like")
    if like is None:
        like = kernel._results
    if bridge is None or isinstance(bridge, str) or not (like is None or is_torch(like)):
        return _call_outside_the_graph(kernel, args, kwargs)
    # A list of numbers that stands for a tensor is a constant, so its symbols get their values.
    for keeps_symbols in (True, False):
        values: list[Any] = []
        positional = tuple([_token(each, values, keeps_symbols) for each in args])
        named = tuple(
            [
                (name, _token(x, values, keeps_symbols))
                for name, x in kwargs.items()
                if name != "like"
            ]
        )
        tensors = [each for each in values if isinstance(each, torch.Tensor)]
        is_ours = len(tensors) > 0 or like is not None or is_torch(kernel._like)
        if (plan := _plan(bridge.key, positional, named) if is_ours else None) is not None:
            break
    else:
        return _call_outside_the_graph(kernel, args, kwargs)
    filler, tokens, layouts, is_cast = plan
    overload = bridge.overload if filler is None else getattr(torch.ops.dlspan, filler).default
    return bridge.run(
        overload, [_value(each, values, tensors) for each in tokens], layouts, is_cast
    )


def _token(value: Any, values: list[Any], keeps_symbols: bool, is_item: bool = False) -> _Token:
    if isinstance(value, (list, tuple)):
        return "list", *[_token(each, values, keeps_symbols, True) for each in value]
    if value is None or isinstance(value, (complex, str, range, torch.dtype)):
        return "constant", value
    if isinstance(value, os.PathLike):
        if _PASSES_OBJECTS:
            _spell_out(value)
        return "constant", value.__fspath__()
    is_fixed = isinstance(value, bool) or (is_item and not keeps_symbols)
    if isinstance(value, (int, float)) and (is_fixed or has_static_value(value)):
        return "constant", guard_scalar(value)
    values.append(value)
    if isinstance(value, torch.Tensor):
        return "tensor", len(values) - 1, value.dtype, None if value.is_meta else value.device
    if isinstance(value, (int, float)):
        return "symbol", len(values) - 1, 0 if isinstance(value, int) else 0.0
    if type(value).__name__ == "ndarray":  # Dynamo shows NumPy's scalars as arrays too.
        tensor = torch.as_tensor(value)
        values[-1] = [tensor]  # so that it is none of the call's tensors
        return ("scalar", len(values) - 1, tensor.dtype) if tensor.ndim == 0 else ("other",)
    return "constant", _dtype_or_text(value)


def _value(token: _Token, values: list[Any], tensors: list[torch.Tensor]) -> Any:
    kind = token[0]
    if kind == "list":
        return [_value(each, values, tensors) for each in token[1:]]
    if kind == "constant":
        return token[1]
    if kind == "cast":
        return values[token[1]].to(token[2])
    if kind == "narrow":
        return torch.ops.dlspan.narrow(values[token[1]], token[2], token[3])
    if kind == "known":
        number = _value(token[1], values, tensors)
        return known_numbers(number, token[2], device_beside(tensors, token[3]))
    if kind == "unknown":
        value = values[token[1]] if token[2] is not None else values[token[1]][0]
        return unknown_number(value, token[2], token[3], device_beside(tensors, token[4]), token[5])
    return values[token[1]]


@torch.compiler.assume_constant_result
def _spell_out(path: os.PathLike[Any]) -> None:
    """Dynamo cannot trace how a `Path` makes its text, but can read and guard the one it keeps."""
    with contextlib.suppress(AttributeError):  # One that is made in the trace is still blank.
        os.fspath(path)


@torch.compiler.assume_constant_result
def _dtype_or_text(value: object) -> object:
    try:
        return torch_dtype(value)
    except (TypeError, ValueError):
        return b"no argument takes this"


@torch.compiler.assume_constant_result
def _plan(key: str, positional: tuple[_Token, ...], named: tuple[tuple[str, _Token], ...]) -> Any:
    """None if the call is refused, or is no operator's. Made directly, it then says why."""
    bridge, planner = bridge_by_key(key), _Planner()
    args, kwargs = map(_argument, positional), {name: _argument(each) for name, each in named}
    try:
        overload, arguments = bridge.kernel._resolve(planner, bridge.mode, *args, **kwargs)
        operator = bridge.filler(arguments)
    except (TypeError, ValueError, OverflowError):
        return None
    operator.prepare()
    filler = None if operator is bridge.operator else operator.name.partition("::")[2]
    is_cast = planner.has_made and bridge.options.autocast is not None
    is_cast = is_cast and any(map(planner.autocast_dtype, (False, True)))
    return filler, tuple(map(_answer, arguments)), bridge.layouts(overload, bridge.mode), is_cast


class _Slot:
    """A token as an argument. As a tuple, it would pass for a list."""

    def __init__(self, *token: Any) -> None:
        self.token = token


def _argument(token: _Token) -> Any:
    if token[0] == "list":
        return [_argument(each) for each in token[1:]]
    return token[1] if token[0] == "constant" else _Slot(*token)


def _answer(value: Any) -> _Token:
    if isinstance(value, list):
        return "list", *map(_answer, value)
    return value.token if isinstance(value, _Slot) else ("constant", value)


class _Planner(TorchOperands):
    has_made = False

    def describe(self, value: Any, may_be_number: bool) -> Any:
        kind, *facts = value.token if isinstance(value, _Slot) else ["other"]
        if kind == "scalar":
            return DType(facts[1]).dtype.type(0)
        return {"tensor": tuple(facts[1:]), "symbol": facts and facts[-1]}.get(kind)

    def example(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self.example, value)] if _Slot in map(type, value) else value
        return value.token[2] if isinstance(value, _Slot) and value.token[0] == "symbol" else value

    def cast(self, tensor: Any, dtype: DType) -> _Slot:
        self.has_made = True
        return _Slot("cast", tensor.token[1], torch_dtype(dtype))

    def narrow(self, tensor: Any, dtype: DType, place: str) -> _Slot:
        self.has_made = True
        return _Slot("narrow", tensor.token[1], torch_dtype(dtype), place)

    def constant(self, value: Any, dtype: DType, on_device: bool, beside: Any, place: str) -> _Slot:
        self.has_made = True
        if not isinstance(value, _Slot):
            numbers = value.tolist() if isinstance(value, StridedMemoryView) else value
            return _Slot("known", _answer(numbers), torch_dtype(dtype), on_device)
        _, slot, example = value.token
        widest = _WIDEST.get(type(example))
        return _Slot("unknown", slot, widest, torch_dtype(dtype), on_device, place)

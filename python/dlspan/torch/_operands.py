"""Describing, casting and making torch tensors for the resolver."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch

from dlspan._core import StridedMemoryView, round_number
from dlspan._frames import hide_from_dynamo
from dlspan._interop.copies import check_integers
from dlspan._interop.types import DType, device_pair
from dlspan._kernel.signature import Type
from dlspan._process.forking import no_fork
from dlspan._transforms.adapter import Operands
from dlspan.torch._layout import empty

_EXAMPLES = {torch.SymBool: True, torch.SymInt: 0, torch.SymFloat: 0.0}
_WIDEST = {torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}

# A tensor's device has its index, so the name never stands for the current one.
_device_pair = functools.cache(device_pair)


def torch_dtype(dtype: object) -> torch.dtype:
    return _named(DType(dtype))


@functools.cache
def _named(dtype: DType) -> torch.dtype:
    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"PyTorch has no dtype {dtype}")
    return found


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """The torch tensors among the values, and in those that are lists.

    Deeper lists hold only numbers, and perhaps more than could ever be counted.
    """
    found = []
    for each in values:
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, (list, tuple)):
            found += [item for item in each if isinstance(item, torch.Tensor)]
    return found


class TorchOperands(Operands):
    def describe(self, value: Any, may_be_number: bool) -> Any:
        if not isinstance(value, torch.Tensor):
            return _EXAMPLES.get(type(value))
        return value.dtype, None if value.is_meta else _device_pair(value.device)

    def example(self, value: Any) -> Any:
        is_list = isinstance(value, list | tuple)
        items = value if is_list else [value]
        if any(isinstance(each, torch.fx.Proxy) for each in items):
            return ...
        examples = [_EXAMPLES.get(type(each), each) for each in items]
        if all(a is b for a, b in zip(items, examples, strict=True)):
            return value
        return examples if is_list else examples[0]

    def dtype(self, dtype: DType) -> torch.dtype:
        return _named(dtype)

    def autocast_dtype(self, on_device: bool, is_needed: bool = False) -> torch.dtype | None:
        """None if autocast is off there. Any dtype will do unless it `is_needed`."""
        device = "cuda" if on_device else "cpu"
        if not torch.is_autocast_enabled(device):
            return None
        return torch.get_autocast_dtype(device) if is_needed else torch.float32

    def cast(self, tensor: Any, dtype: DType) -> Any:
        return tensor.float() if dtype.name == "float32" else tensor.to(dtype=_named(dtype))

    def narrow(self, tensor: Any, dtype: DType, place: str) -> Any:
        return torch.ops.dlspan.narrow(tensor, _named(dtype), place)

    def constant(self, value: Any, dtype: DType, on_device: bool, beside: Any, place: str) -> Any:
        device = device_beside([] if beside is None else [beside], on_device)
        if type(value) in _WIDEST:
            return unknown_number(value, _WIDEST[type(value)], _named(dtype), device, place)
        if isinstance(value, StridedMemoryView):
            return known_numbers(value.tolist(), _named(dtype), device)
        return known_numbers(value, _named(dtype), device)

    def copy(self, tensor: Any, dtype: DType, type_: Type) -> Any:
        """In the layout of a span, for a direct call."""
        like = tensor.shape, tensor.stride()
        return empty(tensor.shape, type_, _named(dtype), tensor.device, like).copy_(tensor)


OPERANDS = TorchOperands()


# Dynamo traces the next three.


def device_beside(tensors: Iterable[torch.Tensor], on_device: bool) -> torch.device:
    for each in tensors:
        if each.is_meta or (on_device and each.is_cuda):
            return each.device
    return torch.device("cuda" if on_device else "cpu")


def known_numbers(value: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if isinstance(value, list):
        return torch.tensor(value, dtype=dtype, device=device)
    return torch.scalar_tensor(value, dtype=dtype, device=device)


def unknown_number(
    value: Any, widest: torch.dtype | None, dtype: torch.dtype, device: torch.device, place: str
) -> Any:
    """The core rounds it, and checks its range, when the graph runs. A tensor has no `widest`."""
    if widest == torch.float64:  # Only in arithmetic does a float stay symbolic.
        value = torch.ones((), dtype=widest, device="cpu").mul(value)
    elif widest is not None:
        value = torch.scalar_tensor(value, dtype=widest, device="cpu")
    return torch.ops.dlspan.number(value, dtype, device, place)


def _number(value: torch.Tensor, dtype: torch.dtype, device: torch.device, place: str) -> Any:
    return known_numbers(round_number(value.item(), dtype, place), dtype, device)


def _fake_number(value: torch.Tensor, dtype: torch.dtype, device: torch.device, place: str) -> Any:
    return torch.empty((), dtype=dtype, device=device)


def _narrow(value: torch.Tensor, dtype: torch.dtype, place: str) -> Any:
    check_integers(value, dtype, place)
    return _cast(value, dtype, place)


def _cast(value: torch.Tensor, dtype: torch.dtype, place: str) -> Any:
    return value.to(dtype)


def _mapped_narrow(info: Any, axes: Any, *args: Any) -> Any:
    return torch.ops.dlspan.narrow(*args), axes[0]


def define_helper(schema: str, real: Any, fake: Any, batched: Any = None) -> None:
    """An operator of dlspan's own. It runs host code, which a CUDA graph would skip."""
    name = schema.partition("(")[0]
    with no_fork:
        # The child of a fork runs a module again if its parent had not finished it.
        if hasattr(torch.ops.dlspan, name):
            return
        library = vars(torch.ops.dlspan)[f"_{name}_library"] = torch.library.Library(
            "dlspan", "FRAGMENT"
        )
        library.define(schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe])
        library.impl(name, hide_from_dynamo(real), "CompositeExplicitAutograd")
        torch.library.register_fake(f"dlspan::{name}", fake, lib=library)
        if batched is not None:
            torch.library.register_vmap(f"dlspan::{name}", batched, lib=library)


define_helper(
    "number(Tensor value, ScalarType dtype, Device device, str place) -> Tensor",
    _number,
    _fake_number,
)
define_helper(
    "narrow(Tensor value, ScalarType dtype, str place) -> Tensor", _narrow, _cast, _mapped_narrow
)

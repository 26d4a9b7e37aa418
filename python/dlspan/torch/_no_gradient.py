"""Gradients that do not exist: a backward pass that needs one raises."""

# mypy: allow-untyped-calls

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch

# An operator does the raising, so that a compiled graph fails only if its backward pass runs.
_library = torch.library.Library("dlspan", "FRAGMENT")
_library.define(
    "no_gradient(Tensor[] grads, str why, SymInt[] shape, ScalarType dtype, Device device)"
    " -> Tensor"
)


def _raise(grads: object, why: str, *_: object) -> NoReturn:
    raise RuntimeError(why)


def _defer(
    grads: object, why: str, shape: list[int], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


_library.impl("no_gradient", _raise, "CompositeExplicitAutograd")
torch.library.register_fake("dlspan::no_gradient", _defer, lib=_library)


def no_gradient(why: str, tensor: torch.Tensor) -> Callable[[Iterable[Any]], Any]:
    """What to call, on a node's incoming gradients, in place of computing that of `tensor`."""
    details = why, tensor.shape, tensor.dtype, tensor.device
    return lambda grads: torch.ops.dlspan.no_gradient([g for g in grads if g is not None], *details)


class Overwritten(torch.autograd.Function):
    """Makes a written tensor depend on a kernel's inputs, by a step that has no gradient."""

    @staticmethod
    def forward(ctx: Any, written: torch.Tensor, why: str, *inputs: Any) -> torch.Tensor:
        ctx.mark_dirty(written)
        ctx.missing = [
            no_gradient(why, each)
            if isinstance(each, torch.Tensor) and each.requires_grad
            else None
            for each in (written, why, *inputs)
        ]
        return written

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return tuple(each and each(grads) for each in ctx.missing)

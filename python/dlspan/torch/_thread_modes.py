"""Giving a callback on another thread the modes of the kernel's caller."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TypeAlias

import torch

from dlspan.torch._private import is_autocasting

# Autocast's dtype on each of `_DEVICES`, or None where it is off.
_Casts: TypeAlias = tuple[torch.dtype | None, ...]
# Inference mode, grad mode and autocast.
_Modes: TypeAlias = tuple[bool, bool, _Casts]

_DEVICES = ("cpu", "cuda")
_NO_CASTS = (None, None)


def current() -> _Modes:
    casts = tuple(map(_cast_on, _DEVICES)) if is_autocasting() else _NO_CASTS
    return torch.is_inference_mode_enabled(), torch.is_grad_enabled(), casts


def _cast_on(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


@contextlib.contextmanager
def entered(modes: _Modes = (False, True, _NO_CASTS)) -> Iterator[None]:
    """It sets each mode, since an earlier callback may have left any of them changed."""
    inference, grad, casts = modes
    with (
        torch.inference_mode(inference),
        torch.set_grad_enabled(grad),
        contextlib.ExitStack() as stack,
    ):
        for device, dtype in zip(_DEVICES, casts, strict=True):
            if dtype != _cast_on(device):
                stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
        yield

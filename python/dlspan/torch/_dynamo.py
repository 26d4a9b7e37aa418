"""What Dynamo traces in place of a kernel's call. Importing this imports Dynamo."""

# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

from typing import Any

import torch

from dlspan._core import Kernel
from dlspan._native import remedy
from dlspan.torch._schema import torch_dtype


@torch.compiler.assume_constant_result
def _constant_dtype(dtype: object) -> torch.dtype:
    return torch_dtype(dtype)


@torch.compiler.disable(
    reason="PyTorch cannot trace this call of a dlspan kernel. Its tensors must be PyTorch's, its "
    f"numbers Python's, and its outputs left out; and {remedy('torch')}"
)
def _call_outside_the_graph(kernel: Kernel, args: Any, kwargs: dict[str, Any]) -> Any:
    return kernel(*args, **kwargs)


def trace(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    bridge = kernel._operator
    if bridge is None or isinstance(bridge, str) or bridge.obstacle(args, kwargs) is not None:
        return _call_outside_the_graph(kernel, args, kwargs)
    return bridge.call(args, kwargs, _constant_dtype)

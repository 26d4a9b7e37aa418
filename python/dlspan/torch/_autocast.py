"""An operator's kernels for the Autocast keys."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import _C
from torch._ops import OpOverload

from dlspan.torch._schema import Schema, map_tensors, tensors_in

POLICIES = ("float32", "lower", "promote")

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def add_autocast(
    kernels: dict[str, Callable[..., Any]], overload: OpOverload, schema: Schema, policy: str
) -> None:
    for device, key in _KEYS.items():
        kernels[key] = _Autocast(overload, schema, policy, device).dispatch


class _Autocast:
    def __init__(self, overload: OpOverload, schema: Schema, policy: str, device: str) -> None:
        self.overload = overload
        self.schema = schema
        self.policy = policy
        self.device = device
        self.keys = _C.DispatchKeySet(getattr(_C.DispatchKey, _KEYS[device]))
        # A cast of a written tensor would lose the write.
        self.castable = functools.cache(
            lambda dtype: [
                name
                for name in self.schema.tensors
                if name not in schema.written
                and any(each.dtype in (None, dtype) for each in schema.types[name])
            ]
        )

    def dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self.schema.bind(args, kwargs)
        with _C._ExcludeDispatchKeyGuard(self.keys):
            dtype = self.dtype(arguments)
            for name in self.castable(dtype) if dtype is not None else ():
                arguments[name] = map_tensors(lambda each: self.cast(each, dtype), arguments[name])
            return self.overload(**arguments)

    def dtype(self, arguments: dict[str, Any]) -> torch.dtype | None:
        if self.policy != "promote":
            return (
                torch.get_autocast_dtype(self.device) if self.policy == "lower" else torch.float32
            )
        tensors = tensors_in(arguments[name] for name in self.schema.tensors)
        dtypes = [each.dtype for each in tensors if self.is_eligible(each)]
        return functools.reduce(torch.promote_types, dtypes) if dtypes else None

    def is_eligible(self, tensor: torch.Tensor) -> bool:
        """Like PyTorch, it leaves float64 alone. A narrower float was chosen on purpose."""
        dtypes = torch.float32, torch.float16, torch.bfloat16
        return tensor.dtype in dtypes and tensor.device.type == self.device

    def cast(self, tensor: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
        return tensor.to(dtype) if self.is_eligible(tensor) else tensor

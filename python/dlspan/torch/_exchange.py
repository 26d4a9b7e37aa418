"""The rare steps of trading tensors with PyTorch."""

from __future__ import annotations

import torch


def explain(tensor: torch.Tensor) -> str | None:
    """Why a tensor is not plain strided memory, or None if it is."""
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.is_nested:
            return "a nested tensor has no single shape; pass x.to_padded_tensor(0)"
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return (
                f"a {type(tensor).__name__} defines __torch_dispatch__, so its values are not "
                "simply in memory; pass the plain tensor that it stands for"
            )
        if tensor.layout != torch.strided:
            return f"a tensor with layout {tensor.layout} has no strides; pass x.to_dense()"
        if tensor.is_quantized:
            return "a quantized tensor's scale would be lost; pass x.dequantize() or x.int_repr()"
        if tensor.is_meta:
            return "a meta tensor has no memory"
        try:
            if not tensor.numel() or tensor.untyped_storage().data_ptr():
                return None
        except RuntimeError:
            return "the tensor has no memory of its own, as happens under torch.func transforms"
    return "the tensor has elements but no memory behind them"


def to_capsule(tensor: torch.Tensor) -> object:
    """For versions that have no exchange table."""
    # Their export calls as_strided, whose result a mode or a transform would replace with its own.
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        return torch._C._to_dlpack(tensor)


def cuda_bytes(size: int, device: int) -> object:
    """A capsule of memory from PyTorch's pool, for versions that have no exchange table."""
    return torch._C._to_dlpack(torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}"))

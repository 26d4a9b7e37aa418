"""The rare steps of trading tensors with PyTorch."""

from __future__ import annotations

import contextlib

import torch
from torch.autograd import forward_ad
from torch.overrides import has_torch_function
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from dlspan._interop.types import DType
from dlspan.torch._private import (
    in_dual_level,
    in_grad_transform,
    is_copy_on_write,
    is_transformed,
    is_transforming,
    lazy_clone,
    mode_count,
    no_hooks,
    no_modes,
    view_base,
)

_AS_IT_IS = contextlib.nullcontext()


def explain(tensor: torch.Tensor) -> str | None:
    """Why a tensor is not plain strided memory, or None if it is."""
    with no_hooks():
        if tensor.is_nested:
            return "a nested tensor has no single shape; pass x.to_padded_tensor(0)"
        if is_wrapper(tensor):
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
            # Asking for the address of a copy-on-write tensor would copy it.
            if not tensor.numel() or _is_lazy(tensor) or tensor.untyped_storage().data_ptr():
                return None
        except RuntimeError:
            return "the tensor has no memory of its own, as happens under torch.func transforms"
    return "the tensor has elements but no memory behind them"


def has_tangent(tensor: torch.Tensor) -> bool:
    if not in_dual_level():
        return False
    # Only its own transform can look into a tensor of torch.func. Dual levels do not nest.
    with no_hooks() if is_transformed(tensor) else no_modes():
        dual = forward_ad.unpack_dual(tensor, level=0)  # type: ignore[no-untyped-call]
    return dual.tangent is not None


def objection_to_write(tensor: torch.Tensor) -> str | None:
    """`torch.func` saves a tensor from outside with a version counter of its own."""
    if not in_grad_transform():
        return None
    with contextlib.suppress(RuntimeError):
        # Only PyTorch knows whether one of its wrappers is a slice of such a tensor.
        if is_transformed(tensor):
            tensor.detach()[None][:0].zero_()
            return None
    return (
        "torch.func would not notice a write to memory from outside the transform, and its "
        "gradient could be wrong; write before or after the transform, or to a clone"
    )


def _unwatched(tensor: torch.Tensor) -> contextlib.AbstractContextManager[None]:
    """Turning the modes off takes longer than most of what is done without them."""
    is_watched = has_torch_function((tensor,)) or mode_count() or is_transforming()
    return no_modes() if is_watched else _AS_IT_IS


def storage_to_hold(tensor: torch.Tensor) -> torch.UntypedStorage:
    """A copy-on-write storage leaves its memory at the next write, so another one must hold it."""
    with _unwatched(tensor):
        return (lazy_clone(tensor.detach()) if _is_lazy(tensor) else tensor).untyped_storage()


def detach(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor with the same version counter, whatever the tensor's class."""
    with _unwatched(tensor):
        return torch.Tensor.detach(tensor)


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """What the tensor is a slice of, or else itself. None if it requires grad."""
    with _unwatched(tensor):
        base = view_base(tensor)
        return None if tensor.requires_grad else tensor if base is None else base


def share_version(
    source: torch.Tensor, tensor: torch.Tensor, borrows: bool = False
) -> torch.Tensor:
    """A tensor like `tensor` that has the version counter of `source`, and perhaps its storage."""
    if is_wrapper(source):
        return tensor
    with _unwatched(source):
        if borrows:
            _borrow_storage(source, tensor)
        if torch.Tensor.is_inference(source):  # It has no counter, so no graph may save it.
            return _remade(tensor, inference=True)
        alias = torch.Tensor.detach(source)
        # This replaces all but the counter.
        alias.data = _remade(tensor, inference=False)
        return alias


def _remade(tensor: torch.Tensor, *, inference: bool) -> torch.Tensor:
    if tensor.is_inference() == inference:
        return tensor
    with torch.inference_mode(inference):
        made = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        return made.set_(
            tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )


def _borrow_storage(source: torch.Tensor, tensor: torch.Tensor) -> None:
    """Keeps `x = k(x)` from making a chain of storages, each of which holds the one before.

    The source's storage serves only if no resize can free it, as with those that dlspan makes.
    """
    storage = torch.Tensor.untyped_storage(source)
    if storage.resizable() or not source.is_cpu:
        return
    own = tensor.untyped_storage()
    start = own.data_ptr() - storage.data_ptr()
    offset, rest = divmod(start, tensor.element_size())
    if rest == 0 and 0 <= start <= storage.nbytes() - own.nbytes():
        tensor.set_(storage, offset, tensor.shape, tensor.stride())


def is_wrapper(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _is_lazy(tensor: torch.Tensor) -> bool:
    return not is_wrapper(tensor) and is_copy_on_write(tensor)


def to_capsule(tensor: torch.Tensor) -> object:
    """For versions that have no exchange table."""
    # Their export calls as_strided, whose result a mode or a transform would replace with its own.
    with no_modes():
        return to_dlpack(tensor)


def find_dtype(dtype: DType) -> torch.dtype | None:
    """None if PyTorch has no such dtype, or lays its elements out otherwise."""
    found = getattr(torch, dtype.name, None)
    return found if isinstance(found, torch.dtype) and not dtype.padded else None


def empty(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: str, size: int
) -> torch.Tensor:
    """A plain tensor over `size` bytes, whatever modes and transforms are active."""
    with no_modes():
        flat = torch.empty(size // dtype.itemsize, dtype=dtype, device=device)
        # Through `data`, it is neither a view nor has it been written to.
        return flat.as_strided(shape, strides).data

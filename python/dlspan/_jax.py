"""Handing memory to JAX, which would otherwise copy or convert it without a word."""

from __future__ import annotations

import jax
import jax.dlpack

from dlspan._core import StridedMemoryView
from dlspan._types import DType

_WIDE = ("int64", "uint64", "float64", "complex64", "complex128")


def check_dtype(dtype: DType) -> None:
    if dtype.padded or dtype.lanes != 1 or (dtype.bits >= 64 and dtype.name not in _WIDE):
        raise BufferError(f"JAX cannot take dtype {dtype}")
    if dtype.name in _WIDE and jax.dtypes.canonicalize_dtype(dtype.dtype) != dtype.dtype:
        raise BufferError(f"JAX would narrow {dtype}; set jax_enable_x64, or use a narrower dtype")


def from_view(view: StridedMemoryView) -> jax.Array:
    try:
        array: jax.Array = jax.dlpack.from_dlpack(view, copy=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BufferError(f"JAX cannot take this tensor: {error}") from None
    return array

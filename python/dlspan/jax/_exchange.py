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
    # JAX 0.7 takes a transposed tensor and then reads its elements in the wrong order.
    if jax.__version_info__ < (0, 10) and not view.c_contiguous:
        raise BufferError(
            f"JAX {jax.__version__} may misread a tensor that is not row-major; upgrade to 0.10, "
            "or use a view's to(..., copy=True)"
        )
    try:
        array: jax.Array = jax.dlpack.from_dlpack(view, copy=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BufferError(f"JAX cannot take this tensor: {error}") from None
    return array

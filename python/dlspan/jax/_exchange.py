"""Handing memory to JAX, which would otherwise copy or convert it without a word."""

from __future__ import annotations

import importlib
from collections.abc import Callable

import jax
import jax.dlpack

from dlspan._core import StridedMemoryView, empty, view
from dlspan._memory import HostMemoryResource
from dlspan._types import DType

_WIDE = ("int64", "uint64", "float64", "complex64", "complex128")


def check_dtype(dtype: DType) -> None:
    if dtype.padded or dtype.lanes != 1 or (dtype.bits >= 64 and dtype.name not in _WIDE):
        raise BufferError(f"JAX cannot take dtype {dtype}")
    if dtype.name in _WIDE and jax.dtypes.canonicalize_dtype(dtype.dtype) != dtype.dtype:
        raise BufferError(f"JAX would narrow {dtype}; set jax_enable_x64, or use a narrower dtype")


def from_view(source: StridedMemoryView) -> jax.Array:
    # JAX 0.7 takes a transposed tensor and then reads its elements in the wrong order.
    if jax.__version_info__ < (0, 10) and not source.c_contiguous:
        raise BufferError(
            f"JAX {jax.__version__} may misread a tensor that is not row-major; upgrade to 0.10, "
            "or use a view's to(..., copy=True)"
        )
    try:
        array: jax.Array = jax.dlpack.from_dlpack(source, copy=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _refusal(error) from None
    return array


def _refusal(error: Exception) -> BufferError:
    return BufferError(f"JAX cannot take this tensor: {error}")


def _find_host_import() -> Callable[[object], jax.Array] | None:
    """The function of jaxlib under `from_dlpack`, which spends most of its time around it."""

    def from_capsule(capsule: object) -> jax.Array:
        try:
            array: jax.Array = private(capsule, jax.local_devices(backend="cpu")[0], None, False)
        except (TypeError, ValueError, RuntimeError) as error:
            raise _refusal(error) from None
        return array

    def facts(array: jax.Array) -> object:
        return type(array), array.aval, array.sharding, array.committed, view(array).ptr

    try:
        private = importlib.import_module("jaxlib._jax").dlpack_managed_tensor_to_buffer
        sample = empty((2, 3), "int16", resource=HostMemoryResource())
        with jax.ensure_compile_time_eval():
            agrees = facts(from_capsule(sample.__dlpack__())) == facts(from_view(sample))
    except Exception:  # The public function then does the work.
        return None
    return from_capsule if agrees else None


from_host_capsule = _find_host_import()

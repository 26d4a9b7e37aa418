"""Handing memory to JAX, which would otherwise copy or convert it without a word."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.dlpack
from jax.sharding import SingleDeviceSharding

from dlspan._core import StridedMemoryView, empty, view
from dlspan._interop.memory import HostMemoryResource
from dlspan._interop.types import DType

_WIDE = ("int64", "uint64", "float64", "complex64", "complex128")


def check_dtype(dtype: DType) -> None:
    if dtype.padded or dtype.lanes != 1 or (dtype.bits >= 64 and dtype.name not in _WIDE):
        raise BufferError(f"JAX cannot take dtype {dtype}")
    if dtype.name in _WIDE and jax.dtypes.canonicalize_dtype(dtype.dtype) != dtype.dtype:
        raise BufferError(f"JAX would narrow {dtype}; set jax_enable_x64, or use a narrower dtype")


def lacks_64_bits() -> bool:
    return not jax.config.jax_enable_x64  # type: ignore[attr-defined]


def host_device_of(*tensors: Any) -> int | None:
    """Which of JAX's CPU devices these are on, or were viewed on. A committed array decides."""
    found: int | None = None
    for tensor in tensors:
        while isinstance(tensor, StridedMemoryView):
            tensor = tensor.exporting_obj
        if not isinstance(tensor, jax.Array):
            continue
        devices: set[Any] = tensor.sharding.device_set
        if len(devices) == 1 and (device := next(iter(devices))).platform == "cpu":
            if tensor.committed:
                return int(device.local_hardware_id)
            found = device.local_hardware_id if found is None else found
    return found


def _host_devices() -> list[Any]:
    """By their hardware ids."""
    try:
        return list(jax.local_devices(backend="cpu"))
    except RuntimeError:  # JAX_PLATFORMS has left it out.
        return []


class _OnHostDevice:
    """A view that names one of JAX's CPU devices. Moving an array there later would copy it."""

    def __init__(self, source: StridedMemoryView, host_device: int) -> None:
        self.__dlpack__ = source.__dlpack__
        self._device = source.__dlpack_device__()[0], host_device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def from_view(source: StridedMemoryView, host_device: int = 0) -> jax.Array:
    # JAX 0.7 takes a transposed tensor and then reads its elements in the wrong order.
    if jax.__version_info__ < (0, 10) and not source.c_contiguous:
        raise BufferError(
            f"JAX {jax.__version__} may misread a tensor that is not row-major; upgrade to 0.10, "
            "or use a view's to(..., copy=True)"
        )
    placed = _OnHostDevice(source, host_device) if host_device else source
    try:
        array: jax.Array = jax.dlpack.from_dlpack(placed, copy=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _refusal(error) from None
    return array


def _refusal(error: Exception) -> BufferError:
    return BufferError(f"JAX cannot take this tensor: {error}")


def _find_host_import() -> Callable[[object, int], jax.Array] | None:
    """The function of jaxlib under `from_dlpack`, which spends most of its time around it."""

    def from_capsule(capsule: object, host_device: int) -> jax.Array:
        try:
            array: jax.Array = private(capsule, _host_devices()[host_device], None, False)
        except (TypeError, ValueError, RuntimeError) as error:
            raise _refusal(error) from None
        return array

    def facts(array: jax.Array) -> object:
        return type(array), array.aval, array.sharding, array.committed, view(array).ptr

    try:
        private = importlib.import_module("jaxlib._jax").dlpack_managed_tensor_to_buffer
        sample = empty((2, 3), "int16", resource=HostMemoryResource())
        last = len(_host_devices()) - 1
        with jax.ensure_compile_time_eval():
            ours = from_capsule(sample.__dlpack__(), last)
            agrees = facts(ours) == facts(from_view(sample, last))
    except Exception:  # The public function then does the work.
        return None
    return from_capsule if agrees else None


def _find_host_export() -> tuple[object, ...] | None:
    """The steps under `__dlpack__`, for C++ to take if an array is whole and on the host.

    If they are not as expected the result is None, and the public function does the work.
    """

    def facts(capsule: object) -> object:
        seen = view(capsule)
        return seen.ptr, seen.shape, seen.strides, seen.dtype, seen.device

    try:
        export = importlib.import_module("jaxlib._jax").buffer_to_dlpack_managed_tensor
        with jax.ensure_compile_time_eval():
            sample: Any = from_view(empty((2, 3), "bfloat16"))
            sharding_of = operator.attrgetter("_sharding")
            shard_of, platform_of = type(sample)._fully_replicated_shard, type(sample).platform
            agrees = (
                sharding_of(sample) == sample.sharding
                and platform_of(shard_of(sample)) == "cpu"
                and facts(export(shard_of(sample))) == facts(sample.__dlpack__())
            )
    except Exception:
        return None
    return (sharding_of, SingleDeviceSharding, shard_of, platform_of, export) if agrees else None


from_host_capsule = _find_host_import()
host_export = _find_host_export()
has_host_devices = len(_host_devices()) > 1

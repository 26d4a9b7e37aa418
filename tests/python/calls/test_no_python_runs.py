"""Operations that are fast because no Python code runs, or no public function of PyTorch."""

import copy
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import dlspan
from support import FREE_THREADED, OLD_JAX, kernels


def functions_run_by(function, *args):
    """The names of the Python functions that run when it is called again."""
    # A full cache starts anew, and so may lose what the first call put in it.
    for _ in range(3):
        function(*args)
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return names


def test_no_type_evicts_the_reader_of_another():
    asked = []

    class Counting(type):
        def __getattribute__(cls, name):
            asked.append(name)
            return super().__getattribute__(name)

    arrays = []
    for i in range(200):
        arrays.append(np.ones(2).view(Counting("Array", (np.ndarray,), {})))
        dlspan.view(arrays[-1])
        # Each new type takes a version tag, so that the arrays' types share slots.
        for _ in range(i % 31):
            hasattr(type("Other", (), {}), "absent")
    assert asked
    for _ in range(3):
        asked.clear()
        for x in arrays:
            assert dlspan.view(x).ptr == x.ctypes.data
    assert not asked


def test_full_caches_still_answer():
    for i in range(1100):
        name = ("int8", "float32")[i % 2]
        x = np.ones(1, name).view(type("Array", (np.ndarray,), {}))
        assert dlspan.view(x).dtype == np.dtype(name, copy=True) != dlspan.DType("bool")


@pytest.mark.skipif(FREE_THREADED, reason="only the GIL guards the cache of dtypes")
def test_no_dtype_evicts_another():
    # Behind this cache is another, by value, which these spellings would overflow.
    dtypes = [type("Float", (np.float32,), {}) for _ in range(300)]
    ours = dlspan.DType("float32")
    assert set(functions_run_by(lambda: all(map(ours.__eq__, dtypes)))) == {"<lambda>"}


@pytest.mark.parametrize(
    "other", [None, "junk", "\ud800", [], memoryview(bytearray(1)), np.ones(1).tolist]
)
def test_dtype_differs_from_what_is_no_dtype(other):
    assert dlspan.DType("float32") != other
    assert dlspan.Device("cpu") != other


@pytest.mark.parametrize("device", [dlspan.Device("cuda:1"), torch.device("cuda:1"), (2, 1)])
def test_device_is_made_of_any_device(device):
    assert dlspan.Device(device).name == "cuda:1"


@pytest.mark.readers
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, 1, 2, 1, 2, 3),
        lambda: torch.ones((2,) * 9).permute(8, *range(8))[1:],
        lambda: torch.ones((1,) * 64),
        lambda: torch.empty(0, 3, dtype=torch.uint16),
        lambda: torch.empty(2, 1, 1, 0, 1, 1, 3),
        lambda: torch.ones(4, 3)[2:2],
    ],
)
def test_tensor_with_many_axes_or_no_elements_is_read_natively(make):
    class Recording(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **kwargs or {})

    calls, x, probes = [], make(), kernels("probes")
    for _ in ("first sight", "known kind"):
        view = dlspan.view(x)
        assert (view.shape, view.dtype) == (x.shape, x.dtype)
        steps = zip(x.shape, view.strides, x.stride(), strict=True)
        is_same = view.ptr == x.data_ptr() and all(n == 1 or a == b for n, a, b in steps)
        assert is_same or not x.numel()
    with Recording():
        probes.clear(x)
    assert (not calls) == dlspan._core.native_readers
    assert not x.numel() or not x.any()


@pytest.mark.readers
def test_empty_tensor_vouches_for_no_other():
    for _ in ("first sight", "known kind"):
        dlspan.view(torch.empty(0, dtype=torch.uint32))
        freed = torch.empty(3, dtype=torch.uint32)
        freed.untyped_storage().resize_(0)
        for refused in (freed, torch.empty(0, dtype=torch.complex64).conj()):
            with pytest.raises(BufferError):
                kernels("probes").address(refused)
        with pytest.raises(BufferError, match="rank 65"):
            kernels("probes").address(torch.ones((1,) * 65))


@pytest.mark.skipif(FREE_THREADED, reason="only the GIL guards the cache of dtypes")
def test_host_memory_of_dlspan_or_of_cpp_needs_no_python():
    probes, x = kernels("probes"), dlspan.view(np.ones((2, 2), np.float32))
    assert not functions_run_by(dlspan.empty, 4, "float32", "cpu")
    assert not functions_run_by(x.__copy__)
    assert not functions_run_by(getattr, x, "device")
    for resource in (dlspan.HostMemoryResource(), probes.host_resource()):
        assert not functions_run_by(dlspan.empty, 4, "float32", "cpu", resource)
        with resource:
            assert not functions_run_by(probes.twice, x)
            buffer = copy.copy(x).exporting_obj
        assert (buffer.memory_resource, buffer.owner, buffer.device_id) == (resource, None, -1)
        assert bytes(np.from_dlpack(buffer.copy_to()))[:16] == bytes(x)


@pytest.mark.skipif(OLD_JAX, reason="its private function may differ")
def test_jax_array_of_bfloat16_skips_the_public_export():
    assert functions_run_by(dlspan.view, jnp.ones(2, jnp.bfloat16)) == []

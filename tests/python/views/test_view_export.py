"""Handing a view to other libraries, and releasing what they held."""

import ctypes
import gc
import hashlib
import io
import threading

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import dlspan
from consumers import assert_same
from dlpack_mocks import IS_COPIED, READ_ONLY, Producer, Source, capsule_name, consume, exported
from resources import Tracking
from support import FREE_THREADED, OLD_JAX, OLD_NUMPY, ROOT, enable_x64, kernels, run_python


def grid(dtype="float32", rows=4, columns=16):
    """An aligned view of 0, 1, 2, ... and a NumPy array of the same memory."""
    view = dlspan.empty((rows, columns), dtype)
    view.copy_from(np.arange(view.size).astype(dtype).reshape(view.shape))
    return view, view.to("numpy")


def test_export_has_real_strides_and_no_offset():
    source = Source((2, 3), None, byte_offset=8)
    assert exported(dlspan.view(Producer(source))) == {
        "data": source.address + 8,
        "device": (1, 0),
        "dtype": (2, 32, 1),
        "shape": (2, 3),
        "strides": (3, 1),
        "byte_offset": 0,
        "flags": 0,
    }


@pytest.mark.parametrize(
    ("version", "versioned"), [(None, False), ((0, 8), False), ((1, 0), True), ((7, 0), True)]
)
def test_max_version_chooses_the_capsule(version, versioned):
    name = capsule_name(grid()[0].__dlpack__(max_version=version))
    assert name == (b"dltensor_versioned" if versioned else b"dltensor")


def test_flags_that_a_legacy_capsule_would_lose_are_refused():
    assert exported(dlspan.view(b"ab"))["flags"] == READ_ONLY
    with pytest.raises(BufferError, match="read-only"):
        dlspan.view(b"ab").__dlpack__()
    with pytest.raises(BufferError, match="padded"):
        dlspan.empty(2, "int4").__dlpack__()


def test_copy_is_made_only_on_request():
    view = dlspan.view(b"abcd")[::-2]
    for options in ({}, {"copy": False}, {"dl_device": (1, 0), "copy": False}, {"stream": -1}):
        assert exported(view, **options)["data"] == view.ptr
    assert exported(view, copy=True)["flags"] == IS_COPIED
    copied = dlspan.view(view.__dlpack__(copy=True))
    assert (bytes(copied), copied.strides, copied.readonly) == (b"db", (1,), False)


def test_pinned_memory_is_exported_as_host_memory_on_request():
    view = dlspan.view(Producer(Source(device=(3, 0))))
    assert exported(view, dl_device=(1, 0), copy=False).items() >= {
        ("device", (1, 0)),
        ("data", view.ptr),
    }
    assert view.to("torch").data_ptr() == view.to("numpy").ctypes.data == view.ptr
    with pytest.raises(BufferError, match="no memory on cuda_host"):
        exported(view, dl_device=(3, 0), copy=True)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"stream": 1}, ValueError),
        ({"max_version": 1}, TypeError),
        ({"max_version": (1,)}, TypeError),
        ({"dl_device": (8, 0)}, BufferError),
        ({"dl_device": (2, 0), "copy": False}, BufferError),
        ({"novel": 1}, TypeError),
    ],
)
def test_impossible_export_is_refused(options, error):
    with pytest.raises(error):
        grid()[0].__dlpack__(**options)


def test_view_goes_to_a_framework_with_no_copy(framework):
    view, x = grid()
    if framework.name == "jax" and OLD_JAX:
        with pytest.raises(BufferError, match="not row-major"):
            view.T.to("jax")
        assert_same(np.asarray(view.T.to("jax", copy=True) + 1), x.T + 1)
        return
    for target in (framework.name, framework.array_type, framework.array(np.ones(1, np.float32))):
        result = view.T.to(target)
        assert isinstance(result, framework.array_type)
        assert dlspan.view(result).ptr == view.ptr
        assert_same(np.asarray(result + 1), x.T + 1)


def misaligned(view):
    return dlspan.StridedMemoryView.from_buffer(view, 4, offset=1)


@pytest.mark.parametrize(
    ("target", "lay_out", "message"),
    [
        ("torch", lambda v: v[::-1], "negative strides"),
        ("torch", lambda v: v.broadcast_to(v.shape), "read-only"),
        ("torch", misaligned, "not aligned"),
        ("jax", lambda v: v[::-1], "negative strides"),
        ("jax", lambda v: v[:, ::2], "gaps"),
        ("jax", lambda v: v[0].broadcast_to((2, 16)), "repeats"),
        ("jax", lambda v: v[0, 1:], "64-byte aligned"),
    ],
)
def test_what_a_framework_mishandles_is_refused_until_copied(target, lay_out, message):
    view = lay_out(grid()[0])
    with pytest.raises(BufferError, match=f"{message}.*copy=True"):
        view.to(target)
    assert_same(np.asarray(view.to(target, copy=True)), view.to("numpy"))


def test_kernel_result_that_would_abort_torch_is_refused():
    assert kernels("probes").countdown(like="numpy").tolist() == [1, 0]
    with pytest.raises(BufferError, match=r"negative strides.*copy=True"):
        kernels("probes").countdown(like="torch")


@pytest.mark.parametrize("convert", [torch.from_dlpack, lambda view: view.to("torch")])
def test_negative_stride_that_addresses_nothing_reaches_torch(convert):
    view, x = grid()
    assert convert(view[::-1][:1]).tolist() == x[-1:].tolist()
    assert convert(view[::-1, :0]).shape == (4, 0)


def test_read_only_view_reaches_numpy_and_jax():
    view, x = grid()
    frozen = view.broadcast_to(view.shape)
    assert_same(np.asarray(frozen.to("jax")), x)
    by_dlpack = [] if OLD_NUMPY else [np.from_dlpack(frozen)]
    for array in (frozen.to("numpy"), np.asarray(frozen), *by_dlpack):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "complex128"])
def test_jax_never_narrows_a_dtype(dtype):
    view, x = grid(dtype)
    for convert in (lambda: view.to("jax"), lambda: kernels("probes").clone(x, like="jax")):
        with pytest.raises(BufferError, match="jax_enable_x64"):
            convert()
        with enable_x64(True):
            assert_same(np.asarray(convert()), x)


@pytest.mark.parametrize("dtype", ["handle64", "int128", "float128", "float32_x4", "int4_packed"])
def test_dtype_that_a_framework_lacks_is_refused_and_released(framework, dtype):
    with Tracking() as resource, pytest.raises(BufferError, match="cannot take"):
        dlspan.empty(16, dtype).to(framework.name)
    gc.collect(1)
    assert (resource.live, len(resource.freed_on)) == ({}, 1)


@pytest.mark.parametrize("fields", [{"device": (7, 0)}, {"device": (8, 0), "byte_offset": 4}])
def test_device_that_a_framework_lacks_is_refused_and_released(framework, fields):
    source = Source(**fields)
    with pytest.raises(BufferError, match="cannot take"):
        dlspan.view(Producer(source)).to(framework.name)
    gc.collect(1)
    assert source.deletions == 1


def test_unknown_target_is_refused():
    with pytest.raises(ValueError, match="'numpy', 'torch'"):
        grid()[0].to("fortran")
    with pytest.raises(TypeError, match="cannot make a list"):
        grid()[0].to(list)


def test_buffer_describes_any_layout():
    view, x = grid("int16")
    buffer = memoryview(view[::-1, ::3])
    assert (buffer.format, buffer.strides, buffer.readonly) == ("h", (-32, 6), False)
    assert buffer.tolist() == x[::-1, ::3].tolist()
    assert memoryview(view[1, 1]).tolist() == 17


def test_buffer_request_that_the_view_cannot_meet_is_refused():
    view, x = grid("bfloat16")
    assert hashlib.md5(view[1]).digest() == hashlib.md5(x[1].tobytes()).digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.md5(view.T)
    with pytest.raises(BufferError, match="no format for bfloat16"):
        memoryview(view)
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"ab").readinto(dlspan.view(b"cd"))


def test_array_protocol_converts_only_on_request():
    view, x = grid("bfloat16")
    assert np.shares_memory(np.asarray(view), x)
    assert not np.shares_memory(np.array(view), x)
    for dtype in (np.float32, object):
        assert np.asarray(view, dtype).tolist() == x.astype(dtype).tolist()
    with pytest.raises(ValueError, match="copy"):
        view.__array__(np.float32, copy=False)


@pytest.mark.parametrize("convert", [jnp.from_dlpack, jnp.asarray])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_takes_a_view_by_itself(convert, dtype):
    view, x = grid(dtype)
    assert_same(np.asarray(convert(view)), x)


def exported_tensor(resource):
    capsule = dlspan.empty(2, "float32", resource=resource).__dlpack__(max_version=(1, 3))
    return consume(capsule)


def test_deleter_runs_without_the_gil():
    resource = Tracking()
    exported_tensor(resource).release()
    assert resource.freed_on == [threading.get_ident()]


def test_deleter_runs_on_a_thread_that_python_never_saw():
    resource = Tracking()
    kernels("probes").release_on_new_thread(ctypes.addressof(exported_tensor(resource)))
    (thread,) = resource.freed_on
    # With no GIL, CPython hands an object back to the thread that made it, to be freed there.
    assert thread != threading.get_ident() or FREE_THREADED


@pytest.mark.parametrize(
    "convert",
    [
        np.from_dlpack,
        torch.from_dlpack,
        lambda view: view.to("numpy"),
        lambda view: view.to("torch"),
        lambda view: view.__dlpack__(),
        lambda view: view,
    ],
)
def test_deleter_runs_with_an_exception_pending(convert):
    resource = Tracking()
    with pytest.raises(ZeroDivisionError):
        print(convert(dlspan.empty(2, "float32", resource=resource)), 1 / 0)
    assert (resource.live, len(resource.freed_on)) == ({}, 1)


def test_deleter_is_safe_during_and_after_finalisation():
    script = f"""
        import ctypes, sys, threading
        import numpy as np
        import dlspan
        from dlpack_mocks import Producer, Source, consume

        probes = dlspan.load({str(kernels("probes").address.path)!r})
        # The mock's deleter is Python code, which would crash if it were called.
        for view in (dlspan.view(Producer(Source())), dlspan.empty(2, "int8", device="cpu")):
            probes.release_at_exit(ctypes.addressof(consume(view.__dlpack__(max_version=(1, 3)))))
        left_over = np.from_dlpack(dlspan.empty(2, "int8", resource=probes.host_resource()))
        np.left_over = sys.left_over = dlspan.empty(2, "int8", device="cpu")

        def churn():
            while True:
                consume(dlspan.empty(2, "int8").__dlpack__(max_version=(1, 3))).release()

        threading.Thread(target=churn, daemon=True).start()
    """
    assert run_python(script, cwd=ROOT / "tests/python") == "released\n" * 2

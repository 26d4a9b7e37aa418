"""Work is ordered with each tensor's stream, and each test fails without its fence."""

import ctypes
import sys
import types
import weakref
from ctypes import byref, c_int, c_void_p
from pathlib import Path

import cupy
import numpy as np
import pytest
from producers import (
    COUNT,
    OUR_TABLE,
    SHAPE,
    Cupy,
    Streamless,
    Table,
    Torch,
    double,
    driver,
    holds,
    no_events_and_no_blocking,
    on_stream,
    peek,
    unordered,
)

import dlspan
from consumers import (
    by_call,
    by_copy,
    by_cupy_import,
    by_launch,
    by_torch_import,
    by_view_on_the_stream,
)
from cuda_headers import HOST_FLAGS

CONSUMERS = [by_call, by_launch, by_view_on_the_stream, by_copy, by_cupy_import, by_torch_import]
fenced = pytest.mark.parametrize("fenced", [True, False], ids=["fenced", "fence_dropped"])


@fenced
@pytest.mark.parametrize("consume", CONSUMERS)
def test_work_waits_for_the_producer(lib, producer, consume, fenced):
    work, x, y = driver.stream(), producer.array(), unordered()
    producer.fill(x, 3)
    driver.drop_wait(0 if fenced else 1)
    consume(lib, work, x, y)
    driver.synchronize(work)
    assert holds(y, 6) == fenced


@fenced
@pytest.mark.parametrize("consume", CONSUMERS)
def test_the_producer_waits_for_the_work(lib, producer, consume, fenced):
    work, x, y = driver.stream(), producer.array(3), unordered()
    driver.drop_waits_from(0 if fenced else 2)
    consume(lib, work, x, y)
    producer.fill(x, 100)
    driver.synchronize(producer.stream)
    driver.finish()
    assert holds(y, 6) == fenced


@fenced
@pytest.mark.parametrize("kind", [Cupy, Torch, Table])
@pytest.mark.parametrize("name", ["add", "quadruple"])
def test_a_result_is_ready_on_its_frameworks_stream(lib, kind, name, fenced):
    with kind() as producer, dlspan.use_stream(driver.stream()):
        x = unordered(12.5 if fenced else 13.5)
        arguments, waits = ((x, x), 2) if name == "add" else ((x,), 3)
        driver.drop_wait(0 if fenced else waits)
        y = getattr(lib, name)(*arguments, like=producer.array_type)
        peek(y)[:] = 0
        driver.synchronize(producer.stream)
        assert type(y) is producer.array_type
        assert holds(y, (2 if name == "add" else 4) * peek(x)) == fenced


def test_a_failed_call_still_fences_what_it_queued(lib, producer):
    x, y = producer.array(3), unordered()
    with dlspan.use_stream(driver.stream()), pytest.raises(ValueError, match="after queueing"):
        lib.twice_then_fail(x, y=y)
    driver.synchronize(producer.stream)
    assert holds(y, 6)


@pytest.mark.parametrize("kind", [Cupy, Torch, Table])
def test_work_on_the_tensors_own_stream_makes_no_event_and_never_blocks(lib, kind):
    with kind() as producer:
        x, y = producer.array(), producer.array()
        producer.fill(x, 1)
        with no_events_and_no_blocking():
            lib.add(x, x, y=y)
            double(producer.stream, dlspan.view(y), dlspan.view(y, stream=producer.stream))
            double(None, dlspan.view(y), dlspan.view(y))
            result = lib.quadruple(lib.add(y, y))
        assert holds(y, 0)
        driver.synchronize(producer.stream)
        assert holds(result, 64)


def test_one_fence_serves_all_the_tensors_of_a_stream(lib):
    home, work = driver.stream(), driver.stream()
    x, y = on_stream(home), on_stream(home)
    before = driver.calls("cuStreamWaitEvent")
    double(work, x, y)
    by_call(lib, work, x, y)
    assert driver.calls("cuStreamWaitEvent") - before == 4


def test_a_view_with_no_stream_is_never_ordered(producer):
    x, y = producer.array(), unordered()
    producer.fill(x, 3)
    with no_events_and_no_blocking():
        view = dlspan.view(x, stream=-1)
        double(work := driver.stream(), view, y)
    driver.synchronize(work)
    assert view.stream is None
    assert holds(y, 0)


def test_a_call_runs_on_its_first_tensors_stream_unless_one_is_chosen(lib, producer):
    x = producer.array()
    assert dlspan.view(x).stream == lib.where(x)[0] == producer.stream
    with dlspan.use_stream(chosen := driver.stream()):
        assert lib.where(x)[0] == chosen
        assert dlspan.view(x).stream == producer.stream


def test_results_belong_to_the_producer(lib, producer):
    x = producer.array(2)
    y = lib.add(x, x)
    driver.synchronize(producer.stream)
    assert type(y) is producer.array_type
    assert holds(y, 4)
    if isinstance(producer, Table):
        assert producer.allocated == [y.view.ptr]


def test_a_call_may_mix_host_and_device_tensors(lib):
    with Cupy() as producer:
        y = lib.fill(np.array(7, "float32"), 5, like=cupy.ndarray)
        driver.synchronize(producer.stream)
    assert peek(y).tolist() == [7] * 5


def test_a_device_mdspan_parameter_takes_device_memory():
    lib = dlspan.compile(
        Path(__file__).resolve().parents[1] / "kernels/mdspans.cpp", flags=HOST_FLAGS
    )
    assert (lib.wrapped(unordered().T), lib.device_mdspan(unordered())) == (3, 2)


def test_the_wrong_kind_of_memory_is_refused(lib):
    with pytest.raises(ValueError, match="cpu"):
        lib.where(np.zeros(3, "float32"))
    with pytest.raises(ValueError, match="cuda:0"):
        lib.to_host(unordered()[0])


# A producer with no stream of its own


@fenced
@pytest.mark.parametrize("consume", [by_call, by_launch, by_view_on_the_stream, by_copy])
def test_a_streamless_producer_is_given_our_stream(lib, consume, fenced):
    producer, work, y = Streamless(), driver.stream(), unordered()
    x = producer.array()
    producer.fill(x, 3)
    driver.drop_wait(0 if fenced else 1)
    consume(lib, work, x, y)
    driver.synchronize(work)
    assert holds(y, 6) == fenced


@pytest.mark.parametrize("consume", [by_call, by_launch, by_view_on_the_stream, by_copy])
def test_a_streamless_producer_is_held_until_the_work_is_done(lib, consume):
    work, x, y = driver.stream(), Streamless().array(3), unordered()
    alive = weakref.ref(x)
    blocks = driver.calls("cuStreamSynchronize")
    consume(lib, work, x, y)
    del x
    lib.where(y)
    assert alive() is not None
    assert driver.calls("cuStreamSynchronize") == blocks
    driver.finish()
    lib.where(y)
    assert alive() is None
    assert holds(y, 6)


def test_a_jax_that_tells_no_stream_is_never_given_minus_one(monkeypatch):
    class ArrayImpl(Streamless.Array):
        def __dlpack__(self, stream=None):
            streams.append(stream)
            return super().__dlpack__(stream)

    monkeypatch.setitem(sys.modules, "jax._src.array", types.SimpleNamespace(ArrayImpl=ArrayImpl))
    streams, work, y = [], driver.stream(), unordered()
    x = ArrayImpl(unordered(3))
    view = dlspan.view(x, stream=-1)
    double(work, view, y)
    driver.synchronize(work)
    assert (view.readonly, view.stream, holds(y, 6)) == (True, None, True)
    assert (dlspan.view(x).stream, dlspan.view(x, stream=work).stream) == (0, work)
    assert streams == [None, 1, work]


# Exports


@fenced
@pytest.mark.parametrize("stream", [None, 1, 2, "created"])
def test_dlpack_makes_the_consumers_stream_wait(stream, fenced):
    home, y = driver.stream(), unordered()
    stream = driver.stream() if stream == "created" else stream
    x = on_stream(home)
    driver.fill(home, x.ptr, COUNT, 3)
    driver.drop_wait(0 if fenced else 1)
    capsule = x.__dlpack__(stream=stream)
    double(stream or 1, dlspan.view(capsule, stream=-1), y)
    driver.synchronize(stream or 1)
    assert holds(y, 6) == fenced


def test_dlpack_refuses_stream_zero_and_orders_nothing_for_minus_one():
    x = on_stream(driver.stream())
    with pytest.raises(ValueError, match="stream 0"):
        x.__dlpack__(stream=0)
    with no_events_and_no_blocking():
        x.__dlpack__(stream=-1)


@pytest.mark.parametrize(
    "read",
    [
        np.asarray,
        memoryview,
        np.from_dlpack,
        lambda view: view.to("numpy"),
        lambda view: np.from_dlpack(view, device="cpu"),
    ],
    ids=["asarray", "memoryview", "from_dlpack", "to", "from_dlpack_on_cpu"],
)
def test_the_host_waits_before_it_reads_managed_memory(read):
    view = dlspan.view(unordered(kind="managed"), stream=driver.stream())
    driver.fill(view.stream, view.ptr, COUNT, 3)
    np.testing.assert_array_equal(read(view), np.full(SHAPE, 3))


def test_a_host_kernel_waits_before_it_reads_managed_memory(lib):
    with Cupy() as producer:
        x = producer.wrap(unordered(kind="managed"))
        producer.fill(x, 3)
        assert np.asarray(lib.to_host(x[0])).tolist() == [3, 3, 3]


def test_the_table_exports_only_on_the_current_stream():
    view, out = on_stream(driver.stream()), c_void_p()
    with pytest.raises(BufferError, match="use_stream"):
        OUR_TABLE.export(view, byref(out))
    with dlspan.use_stream(view.stream):
        assert OUR_TABLE.export(view, byref(out)) == 0
        OUR_TABLE.stream_of(2, 0, byref(out))
    assert out.value == view.stream


def test_the_table_tells_the_chosen_stream_to_a_caller_without_the_gil():
    address = ctypes.cast(OUR_TABLE.stream_of, c_void_p).value
    stream_of, out = ctypes.CFUNCTYPE(c_int, c_int, c_int, c_void_p)(address), c_void_p()
    with dlspan.use_stream(chosen := driver.stream()):
        assert (stream_of(2, 0, byref(out)), out.value) == (0, chosen)
        assert (stream_of(2, 1, byref(out)), out.value) == (0, None)


def test_the_cuda_array_interface_names_the_views_stream():
    stream = driver.stream()
    x = unordered()
    assert dlspan.view(x, stream=stream).T.__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 2),
        "strides": (4, 12),
        "typestr": "<f4",
        "data": (x.ptr, False),
        "stream": stream,
    }
    assert dlspan.view(x, stream=0).__cuda_array_interface__["stream"] == 1
    assert x.__cuda_array_interface__["stream"] is None


# Other libraries


@pytest.mark.parametrize("stream", [0, "created"])
def test_cuda_core_and_so_numba_take_a_view_in_order(stream):
    from cuda.core.utils import StridedMemoryView

    stream = driver.stream() if stream == "created" else stream
    x = on_stream(driver.stream())
    driver.fill(x.stream, x.ptr, COUNT, 3)
    theirs = StridedMemoryView.from_dlpack(x.T, stream_ptr=stream)
    driver.synchronize(stream)
    assert (theirs.ptr, theirs.shape, theirs.strides) == (x.ptr, (3, 2), (1, 3))
    assert holds(x, 3)
    # Numba asks this of every argument that has `__dlpack__`.
    assert isinstance(getattr(x.dtype, "type", type(None)), type)

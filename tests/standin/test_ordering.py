"""Work is ordered with each tensor's stream, and each test fails without its fence."""

import gc
import threading
import weakref
from ctypes import byref, c_void_p

import numpy as np
import pytest
from producers import (
    COUNT,
    OUR_TABLE,
    SHAPE,
    Cupy,
    Streamless,
    Table,
    cupy,
    double,
    driver,
    holds,
    no_events_and_no_blocking,
    on_stream,
    peek,
    unordered,
)

import dlspan

# Each of these queues y = 2 * x on `work`.


def by_call(lib, work, x, y):
    with dlspan.use_stream(work):
        lib.twice(x, y=y)


def by_launch(lib, work, x, y):
    double(work, dlspan.view(x), y)


def by_view_on_the_stream(lib, work, x, y):
    view = dlspan.view(x, stream=work)
    assert view.stream == work
    double(work, dlspan.view(view, stream=-1), y)


def by_copy(lib, work, x, y):
    y.copy_from(x, stream=work)
    double(work, y, y)


def by_cupy_import(lib, work, x, y):
    view = dlspan.view(x)
    with cupy.cuda.Stream.from_external(Protocol(work)):
        array = view.to("cupy")
    double(work, dlspan.view(array, stream=-1), y)


class Protocol:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


CONSUMERS = [by_call, by_launch, by_view_on_the_stream, by_copy, by_cupy_import]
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
    driver.drop_wait(0 if fenced else 2)
    consume(lib, work, x, y)
    producer.fill(x, 100)
    driver.synchronize(producer.stream)
    driver.finish()
    assert holds(y, 6) == fenced


@fenced
@pytest.mark.parametrize("kind", [Cupy, Table])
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


@pytest.mark.parametrize("kind", [Cupy, Table])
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
        lambda view: view.to("numpy"),
        lambda view: np.from_dlpack(view, device="cpu"),
    ],
    ids=["asarray", "memoryview", "to", "from_dlpack_on_cpu"],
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


# Choosing a stream


def test_a_stream_may_be_any_kind_of_object():
    from cuda.bindings.driver import CUstream

    class TorchLike:
        cuda_stream = driver.stream()

    handle, own = driver.stream(), cupy.cuda.Stream()
    kinds = {handle: [handle, Protocol(handle), CUstream(handle), np.int64(handle)]}
    kinds |= {own.ptr: [own], TorchLike.cuda_stream: [TorchLike()]}
    for expected, streams in kinds.items():
        for stream in streams:
            assert on_stream(stream).stream == expected
            with dlspan.use_stream(stream):
                assert dlspan.current_stream() == expected
    with pytest.raises(TypeError, match="stream"):
        on_stream("default")


def test_a_view_keeps_its_streams_object():
    stream = Protocol(driver.stream())
    alive = weakref.ref(stream)
    with dlspan.use_stream(stream):
        view = dlspan.empty(SHAPE, "float32", "cuda")[0]
    del stream
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


def test_the_choice_is_per_thread_and_per_device_and_nests():
    first, second, other = driver.stream(), driver.stream(), driver.stream(device=1)
    seen = []
    with dlspan.use_stream(first), dlspan.use_stream(other):
        with dlspan.use_stream(second):
            assert dlspan.current_stream(0) == second
        thread = threading.Thread(target=lambda: seen.append(dlspan.current_stream(0)))
        thread.start()
        thread.join()
        assert (dlspan.current_stream(0), dlspan.current_stream("cuda:1")) == (first, other)
    assert (seen, dlspan.current_stream(0), dlspan.current_stream(1)) == ([0], 0, 0)


# Two devices


def test_a_call_makes_its_tensors_device_current_and_then_restores_the_callers(lib):
    with driver.device(0):
        x = unordered(1, device=1)
        assert lib.where(x) == (0, 1, 1)
        assert lib.add(x, x).device == dlspan.view(lib.add(x, x, like="cupy")).device == (2, 1)
        double(0, x, x)
        assert driver.last_launch().device == 1
        assert driver.current_device() == 0


def test_tensors_on_two_devices_are_refused(lib):
    x, y = unordered(), unordered(device=1)
    with pytest.raises(ValueError, match=r"cuda:1.*cuda:0"):
        lib.add(x, y)
    with pytest.raises(ValueError, match=r"argument 3 is on cuda:1.*cuda:0"):
        double(0, x, y)


def test_a_stream_of_another_device_is_refused(lib):
    x, stream = unordered(), driver.stream(device=1)
    with pytest.raises(ValueError, match="stream belongs to cuda:1"):
        double(stream, x, x)
    with dlspan.use_stream(stream, 0), pytest.raises(ValueError, match="belongs to cuda:1"):
        lib.where(x)


def test_a_copy_between_devices_waits_for_both():
    x, y = on_stream(driver.stream()), on_stream(driver.stream(1), device=1)
    driver.fill(x.stream, x.ptr, COUNT, 3)
    driver.fill(y.stream, y.ptr, COUNT, 100)
    y.copy_from(x)
    driver.finish()
    assert holds(y, 3)


# Graphs


@pytest.mark.parametrize("consume", [by_call, by_launch])
def test_work_on_a_capturing_stream_is_not_fenced_with_other_streams(lib, producer, consume):
    work, x, y = driver.stream(), producer.array(3), unordered()
    waits = driver.calls("cuStreamWaitEvent")
    graph = driver.capture(work, lambda: consume(lib, work, x, y))
    driver.finish()
    assert holds(y, 0)
    assert driver.calls("cuStreamWaitEvent") == waits
    for value in (3, 5):
        peek(x)[:] = value
        driver.replay(graph, work)
        driver.synchronize(work)
        assert holds(y, 2 * value)


@pytest.mark.parametrize("consume", [by_call, by_launch, by_view_on_the_stream])
def test_another_stream_joins_the_capture_of_a_tensors_stream(lib, producer, consume):
    work, x, y = driver.stream(), producer.array(), unordered()

    def record():
        producer.fill(x, 3)
        consume(lib, work, x, y)
        producer.fill(x, 100)

    graph = driver.capture(producer.stream, record)
    driver.finish()
    assert holds(y, 0)
    driver.replay(graph, producer.stream)
    driver.synchronize(producer.stream)
    assert holds(y, 6)


def test_a_graph_keeps_the_scratch_of_its_calls(lib):
    work, x, results = driver.stream(), unordered(1), []
    with dlspan.use_stream(work):
        graph = driver.capture(work, lambda: results.append(lib.quadruple(x)))
    for value in (1, 2):
        peek(x)[:] = value
        driver.replay(graph, work)
        driver.synchronize(work)
        assert holds(results[0], 4 * value)
    lib.where(x)
    live = driver.live_allocations()
    driver.destroy_graph(graph)
    lib.where(x)
    assert driver.live_allocations() == live - 1


def test_a_copy_to_the_host_is_refused_during_capture():
    x = on_stream(driver.stream())
    with pytest.raises(RuntimeError, match="captur"):
        driver.capture(x.stream, lambda: x.copy_to(np.zeros(SHAPE, "float32")))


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

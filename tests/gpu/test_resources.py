"""Resources that are not ours, and what ours does with the driver's pool."""

import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cuda.core
import cupy
import numpy as np
import pytest
from cuda.bindings import driver as bindings
from machine import VALUES, is_busy, slow_fill, stall, to_host

import dlspan
from resources import OnTheDriver, checked


def in_a_fresh_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def empty(resource, stream=None):
    return dlspan.empty(VALUES.shape, "float32", resource=resource, stream=stream)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("last", ["view", "buffer"])
def test_cuda_cores_resource_holds_a_foreign_stream_until_it_has_freed_on_it(last):
    stream = cupy.cuda.Stream()
    alive, view = weakref.ref(stream), empty(cuda.core.DeviceMemoryResource(0), stream)
    held = view if last == "view" else view.exporting_obj
    del stream, view
    assert alive() is not None
    del held  # cuda.core warns if the free fails.
    assert alive() is None


def test_any_resource_frees_before_the_stream_goes():
    class KeepsOnlyTheHandle(OnTheDriver):
        def allocate(self, size, *, stream=None):
            return super().allocate(size, stream=stream.ptr)

        def deallocate(self, ptr, size, *, stream=None):
            was_alive.append(alive() is not None)
            super().deallocate(ptr, size, stream=stream)

    stream, was_alive = cupy.cuda.Stream(), []
    alive, view = weakref.ref(stream), empty(KeepsOnlyTheHandle(), stream)
    del stream, view
    assert was_alive == [True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        lambda: cuda.core.DeviceMemoryResource(0),
        cuda.core.ManagedMemoryResource,
        cuda.core.PinnedMemoryResource,
        cuda.core.LegacyPinnedMemoryResource,
        OnTheDriver,
    ],
    ids=["device", "managed", "pinned", "legacy pinned", "python"],
)
def test_a_resource_works_in_a_thread_with_no_context(device, make):
    resource = make()

    def use():
        view = empty(resource)
        view.copy_from(VALUES, blocking=True)
        values = np.array(to_host(view))
        del view
        assert int(checked(bindings.cuCtxGetCurrent())) == 0
        return values

    np.testing.assert_array_equal(in_a_fresh_thread(use), VALUES)


def test_a_resource_allocates_and_frees_on_its_own_devices_default_stream(second_device):
    class Theirs(cuda.core.DeviceMemoryResource):
        def allocate(self, size, *, stream):
            seen.append(stream.device.device_id)
            return super().allocate(size, stream=stream)

    ours, seen = OnTheDriver(1), []
    assert [empty(resource).device_id for resource in (Theirs(1), ours)] == [1, 1]
    assert (seen, ours.devices) == ([1], [1, 1])
    assert int(checked(bindings.cuCtxGetDevice())) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("on_the_captured_stream", [False, True])
@pytest.mark.parametrize("make", [cuda.core.DeviceMemoryResource, OnTheDriver])
def test_a_free_leaves_a_capture_valid(device, make, on_the_captured_stream):
    blocking = cupy.cuda.Stream()
    resource, out = make(0), empty(dlspan.DeviceMemoryResource(0), blocking)
    view = empty(resource, blocking if on_the_captured_stream else None)
    slow_fill(blocking, out, 1, cycles=0)
    device.sync()
    blocking.begin_capture()
    slow_fill(blocking, out, 5, cycles=0)
    del view
    graph = blocking.end_capture()
    graph.launch(blocking)
    assert (to_host(out) == 5).all()
    del graph
    for _ in range(100):  # The driver tells of a graph's end on a thread of its own.
        device.sync()
        empty(dlspan.DeviceMemoryResource(0))
    assert getattr(resource, "devices", [0, 0]) == [0, 0]


def test_a_managed_pools_memory_is_known_as_managed(stream):
    if checked(bindings.cuDriverGetVersion()) < 13020:
        pytest.skip("a pool tells its type since CUDA 13.2")
    theirs = cuda.core.ManagedMemoryResource().allocate(64, stream=stream)
    stream.sync()
    interface = {
        "shape": (64,),
        "typestr": "|u1",
        "data": (int(theirs.handle), False),
        "version": 3,
    }
    array = type("Array", (), {"__cuda_array_interface__": interface})()
    assert dlspan.view(array).device == "cuda_managed:0"
    assert dlspan.Buffer.from_handle(theirs.handle, 64).is_managed
    pinned = cuda.core.PinnedMemoryResource().allocate(64, stream=stream)
    assert not dlspan.Buffer.from_handle(pinned.handle, 64).is_managed


def test_our_pool_keeps_its_free_memory_unless_told_otherwise():
    # cuda.core sets the threshold too, so this takes a process that has not used it.
    script = """if True:
        import sys; sys.path.append(sys.argv[1])
        import machine, dlspan
        from cuda.bindings import driver

        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        driver.cuInit(0)
        for device in range(min(driver.cuDeviceGetCount()[1], 2)):
            pool = driver.cuDeviceGetMemPool(device)[1]
            driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(4096 * device))
            dlspan.empty(1, "int8", f"cuda:{device}")
            print(int(driver.cuMemPoolGetAttribute(pool, threshold)[1]))
    """
    tests = Path(__file__).resolve().parents[1]
    command = [sys.executable, "-c", script, tests / "python"]
    found = subprocess.check_output(command, cwd=tests / "gpu", text=True).split()
    assert found in ([str(2**64 - 1)], [str(2**64 - 1), "4096"])


def test_the_memory_of_a_graph_goes_back_without_waiting_for_the_device(device, stream):
    other, own = device.create_stream(), dlspan.DeviceMemoryResource(0)
    stall(other, cycles=0)
    builder = stream.create_graph_builder().begin_building("global")
    empty(own, builder)
    builder.end_building()
    stall(other)
    builder.close()
    for _ in range(100):
        empty(own, stream)
    assert is_busy(other)

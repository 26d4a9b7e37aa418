"""Rules of the driver that the other tests count on. A GPU checks the stand-in's model of them."""

from concurrent.futures import ThreadPoolExecutor

import cuda.core
import cupy
import pytest
from cuda.bindings import driver as cu
from machine import slow_fill, stall, to_host, zeros

Result, Mode = cu.CUresult, cu.CUstreamCaptureMode


def ok(returned):
    assert returned[0] == Result.CUDA_SUCCESS
    return returned[-1]


def test_freeing_waits_for_queued_work(stream):
    address = ok(cu.cuMemAlloc(64))
    stall(stream)
    assert cu.cuStreamQuery(stream.handle) == (Result.CUDA_ERROR_NOT_READY,)
    ok(cu.cuMemFree(address))
    ok(cu.cuStreamQuery(stream.handle))


def test_a_new_thread_has_no_context_until_the_runtime_needs_one():
    def contexts():
        cupy.cuda.runtime.getDeviceCount()
        before = int(ok(cu.cuCtxGetCurrent()))
        cupy.cuda.runtime.free(0)
        return before, int(ok(cu.cuCtxGetCurrent()))

    with ThreadPoolExecutor() as pool:
        assert pool.submit(contexts).result() == (0, int(ok(cu.cuCtxGetCurrent())))


def test_a_created_stream_does_not_wait_for_the_default_one(stream):
    x, y = zeros(), zeros()
    slow_fill(0, x, 3)
    ok(cu.cuMemcpyAsync(y.ptr, x.ptr, x.nbytes, stream.handle))
    stream.sync()
    cuda.core.LEGACY_DEFAULT_STREAM.sync()
    assert (to_host(x).min(), to_host(y).max()) == (3, 0)


@pytest.mark.parametrize(
    ("call", "relaxed", "survives"),
    [
        ("allocate", False, False),
        ("allocate", True, True),
        ("use the legacy stream", True, False),
        ("wait for the device", True, False),
    ],
)
def test_what_invalidates_the_capture_of_a_blocking_stream(device, call, relaxed, survives):
    stream, x = device.create_stream(options=cuda.core.StreamOptions(nonblocking=False)), zeros()
    action = {
        "allocate": lambda: cu.cuMemAlloc(64),
        "use the legacy stream": lambda: cu.cuMemsetD8Async(x.ptr, 0, 1, 0),
        "wait for the device": cu.cuCtxSynchronize,
    }[call]
    mode = Mode.CU_STREAM_CAPTURE_MODE_RELAXED if relaxed else Mode.CU_STREAM_CAPTURE_MODE_GLOBAL
    ok(cu.cuStreamBeginCapture(stream.handle, mode))
    action()
    expected = Result.CUDA_SUCCESS if survives else Result.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    assert cu.cuStreamEndCapture(stream.handle)[0] == expected


def test_a_graph_that_allocates_launches_again_only_once_that_is_freed(stream):
    ok(cu.cuStreamBeginCapture(stream.handle, Mode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    address = ok(cu.cuMemAllocAsync(64, stream.handle))
    graph = ok(cu.cuStreamEndCapture(stream.handle))
    instance = ok(cu.cuGraphInstantiate(graph, 0))
    for _ in range(2):
        ok(cu.cuGraphLaunch(instance, stream.handle))
        assert cu.cuGraphLaunch(instance, stream.handle) == (Result.CUDA_ERROR_INVALID_VALUE,)
        ok(cu.cuMemFreeAsync(address, stream.handle))
    ok(cu.cuGraphExecDestroy(instance))
    ok(cu.cuGraphDestroy(graph))

"""Which context, which device and which chosen stream a thread or a task means."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import cuda.core
import cupy
import numpy as np
import pytest
import torch
from machine import VALUES, slow_fill, stall, to_host, zeros

import dlspan

# A green context's stream


@pytest.fixture
def green(device):
    context = device.create_context(cuda.core.ContextOptions(resources=[device.resources.sm]))
    stream = context.create_stream()
    yield stream
    stream.sync()


@pytest.fixture(params=["cupy", "torch", "per_thread"])
def on_default_stream(request):
    """A zeroed array, and the default stream of the primary context that it is ready on."""
    if request.param == "per_thread":
        return dlspan.view(zeros(), stream=2), cuda.core.PER_THREAD_DEFAULT_STREAM
    return zeros().to(request.param), cuda.core.LEGACY_DEFAULT_STREAM


def test_green_work_waits_for_the_primarys_default_stream(double, green, on_default_stream):
    (x, home), y = on_default_stream, zeros()
    slow_fill(home, x, 3)
    double(green, x, y)
    green.sync()
    assert (to_host(y) == 6).all()


def test_the_primarys_default_stream_waits_for_green_work(double, green, on_default_stream):
    (x, home), y = on_default_stream, zeros()
    slow_fill(home, x, 3, cycles=0)
    home.sync()
    stall(green)
    double(green, x, y)
    slow_fill(home, x, 100, cycles=0)
    home.sync()
    green.sync()
    assert (to_host(y) == 6).all()


@pytest.mark.parametrize("like", ["cupy", "torch"])
def test_a_result_of_green_work_is_ready_on_the_primarys_default_stream(lib, green, like):
    x = zeros()
    slow_fill(green, x, 1.25)
    with dlspan.use_stream(green):
        y = lib.quadruple(x, like=like)
    assert y.tolist() == np.full_like(VALUES, 5).tolist()


# The current device

MAKE_CURRENT = {
    "cuda.core": lambda: cuda.core.Device(1).set_current(),
    "cupy": lambda: cupy.cuda.Device(1).use(),
    "torch": lambda: torch.cuda.set_device(1),
}


@pytest.mark.usefixtures("second_device")
@pytest.mark.parametrize("make_current", MAKE_CURRENT.values(), ids=MAKE_CURRENT)
@pytest.mark.parametrize("name", ["cuda", torch.device("cuda")], ids=["str", "torch"])
def test_cuda_with_no_index_is_the_current_device(make_current, name):
    assert dlspan.empty(3, "int8", name).device == (2, 0)
    make_current()
    view = dlspan.empty(3, "int8", name)
    assert view.device == dlspan.Device("cuda") == (2, 1)
    assert view.device == "cuda"
    assert dlspan.Buffer.from_handle(view.ptr, 3, device=name).device_id == 1
    assert dlspan.empty(3, "int8", name, resource=dlspan.DeviceMemoryResource(1)).device_id == 1
    with pytest.raises(ValueError, match="not on cuda:1"):
        dlspan.empty(3, "int8", name, resource=dlspan.DeviceMemoryResource(0))
    with dlspan.use_stream(2, name):
        assert [dlspan.current_stream(each) for each in (0, 1, name, None)] == [0, 2, 2, 2]
    assert dlspan.empty(3, "int8", "cuda:0").device == (2, 0)


def test_a_thread_with_no_context_is_on_the_first_device(second_device):
    second_device.set_current()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(dlspan.empty, 3, "int8", "cuda").result().device == (2, 0)


# Tasks


def test_each_task_keeps_its_stream_across_an_await(device, lib):
    streams, x = [device.create_stream() for _ in range(2)], zeros()

    async def task(stream, barrier):
        with dlspan.use_stream(stream):
            await barrier.wait()
            seen = dlspan.current_stream(), lib.twice(x).stream
            await barrier.wait()
        return seen

    async def main():
        barrier = asyncio.Barrier(2)
        return await asyncio.gather(*(task(stream, barrier) for stream in streams))

    assert asyncio.run(main()) == [(int(stream.handle),) * 2 for stream in streams]
    assert dlspan.current_stream() == lib.twice(x).stream == 0


def test_a_task_holds_the_stream_of_the_block_that_started_it(device, lib):
    async def task():
        return lib.twice(dlspan.view(cupy.asarray(VALUES)))

    async def main():
        with dlspan.use_stream(device.create_stream()):
            handle, started = dlspan.current_stream(), asyncio.create_task(task())
        return handle, await started

    handle, y = asyncio.run(main())
    assert y.stream == handle != 0
    np.testing.assert_array_equal(to_host(y), 2 * VALUES)

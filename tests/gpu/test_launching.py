"""What `launch` has to find out about a kernel, or ask for on its behalf."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import pytest
from cuda.bindings import driver as bindings
from cuda.core import Device
from hopper import SOURCE, fresh_kernel, require_hopper
from machine import to_host, zeros

import dlspan
from dlspan._build import gpus
from dlspan._cli import info

KERNELS = {
    "cuda.core": fresh_kernel,
    "cupy": lambda name, *flags: cupy.RawKernel(SOURCE, name, options=("-std=c++17", *flags)),
}


def one_thread(**fields):
    return dlspan.LaunchConfig(grid=1, block=1, **fields)


def through_shared(stream, kernel, size):
    out = zeros(1)
    dlspan.launch(stream, one_thread(shmem_size=size), kernel, out.ptr, size // 4)
    stream.sync()
    return to_host(out)[0] * 4


@pytest.mark.parametrize("make", KERNELS.values(), ids=KERNELS)
def test_a_kernel_gets_as_much_shared_memory_as_the_device_allows(device, stream, make):
    kernel = make("through_shared")
    most = device.properties.max_shared_memory_per_block_optin - 1024
    # 48 KB is too much only because of the static memory.
    for size in (16, 48 * 1024, most, 50 * 1024):
        assert through_shared(stream, kernel, size) == size
    with pytest.raises(ValueError, match=f"{most + 4} bytes of shared memory.*at most {most}"):
        through_shared(stream, kernel, most + 4)


def test_a_limit_that_its_owner_lowers_is_raised_again(stream):
    kernel = KERNELS["cupy"]("through_shared")
    assert through_shared(stream, kernel, 60_000) == 60_000
    kernel.max_dynamic_shared_size_bytes = 50_000
    assert through_shared(stream, kernel, 60_000) == 60_000


def test_opting_in_leaves_a_capture_valid(stream):
    kernel, out = fresh_kernel("through_shared"), zeros(1)
    builder = stream.create_graph_builder().begin_building("global")
    dlspan.launch(builder, one_thread(shmem_size=60_000), kernel, out.ptr, 7)
    builder.end_building().complete().launch(stream)
    stream.sync()
    assert to_host(out)[0] == 7


def test_a_cluster_may_be_larger_than_is_portable(stream):
    require_hopper()
    kernel, out = fresh_kernel("count_cluster"), zeros(1)
    dlspan.launch(stream, one_thread(cluster=(4, 4)), kernel, out.ptr)
    stream.sync()
    assert to_host(out)[0] == 16
    with pytest.raises(ValueError, match=r"cluster \(64, 1, 1\)"):
        dlspan.launch(stream, one_thread(cluster=64), kernel, out.ptr)


def test_a_bare_handle_may_be_a_function_or_a_kernel(stream):
    theirs, cupys = (make("through_shared") for make in KERNELS.values())
    for handle in (int(theirs.handle), cupys.kernel.ptr):
        assert through_shared(stream, handle, 60_000) == 60_000


def test_cupy_still_works_in_a_thread_where_we_loaded_its_kernel(stream):
    kernel, out = KERNELS["cupy"]("through_shared"), zeros(1)

    def in_a_fresh_thread():
        dlspan.launch(stream, one_thread(shmem_size=4), kernel, out.ptr, 1)
        assert int(bindings.cuCtxGetCurrent()[1]) == 0
        KERNELS["cupy"]("through_shared", "-DANOTHER_MODULE").compile()
        stream.sync()
        kernel((1,), (1,), (cupy.uint64(out.ptr), cupy.int32(2)), shared_mem=8)
        cupy.cuda.Stream.null.synchronize()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(in_a_fresh_thread).result()
    assert to_host(out)[0] == 2


def test_the_default_architectures_are_those_of_the_devices():
    numbers = sorted({int(each.arch) for each in Device.get_all_devices()})
    assert gpus.visible() == tuple(f"sm_{number}" for number in numbers)
    assert f"({', '.join(gpus.visible())})" in info._driver()

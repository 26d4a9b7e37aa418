"""Real CuPy arrays, pools and streams, served by the stand-in driver."""

import gc
import weakref

import cupy
import ml_dtypes
import numpy as np
import pytest
from producers import SHAPE, driver, holds, peek, unordered

import dlspan


def test_a_view_takes_the_current_stream_of_its_arrays_device():
    with cupy.cuda.Device(1):
        far, far_stream = cupy.empty(3), cupy.cuda.Stream()
        far_stream.use()
    try:
        with cupy.cuda.Stream() as near_stream:
            near = cupy.empty(3)
            assert dlspan.view(near).stream == near_stream.ptr
            assert (dlspan.view(far).stream, dlspan.view(far).device_id) == (far_stream.ptr, 1)
        assert dlspan.view(near).stream == 0
    finally:
        with cupy.cuda.Device(1):
            cupy.cuda.Stream.null.use()


def test_a_view_keeps_cupy_from_destroying_its_stream():
    with cupy.cuda.Stream() as stream:
        view = dlspan.view(cupy.empty(3))
    alive = weakref.ref(stream)
    del stream
    gc.collect()
    assert alive().ptr == view.stream
    del view
    assert alive() is None


ALLOCATORS = {
    "pool": lambda: cupy.cuda.MemoryPool().malloc,
    "managed": lambda: cupy.cuda.malloc_managed,
    "managed_pool": lambda: cupy.cuda.MemoryPool(cupy.cuda.malloc_managed).malloc,
    "unowned": lambda: lambda _: unordered().to("cupy").data,
    "unowned_managed": lambda: lambda _: unordered(kind="managed").to("cupy").data,
}


@pytest.mark.parametrize("name", ALLOCATORS)
def test_the_device_is_the_one_that_cupy_exports(name):
    with cupy.cuda.using_allocator(ALLOCATORS[name]()):
        x = cupy.empty(SHAPE, "float32")
    assert dlspan.view(x).device == x.__dlpack_device__() == (13 if "managed" in name else 2, 0)


def test_the_native_reader_asks_the_driver_nothing_about_the_default_pool():
    x = cupy.empty(SHAPE)
    asked = driver.calls("cuPointerGetAttributes")
    dlspan.view(x)
    assert (driver.calls("cuPointerGetAttributes") == asked) == dlspan._core.native_readers


@pytest.mark.parametrize("name", ["add", "quadruple"])
def test_results_come_from_cupys_pool_and_go_back_to_it(lib, name):
    pool, x = cupy.cuda.MemoryPool(), unordered(1).to("cupy")
    with cupy.cuda.using_allocator(pool.malloc):
        y = lib.add(x, x) if name == "add" else lib.quadruple(x)
    assert (type(y), y.shape, y.dtype) == (cupy.ndarray, SHAPE, "float32")
    assert pool.used_bytes() == 512
    np.testing.assert_array_equal(y.get(), np.full(SHAPE, 2 if name == "add" else 4))
    del y
    assert pool.used_bytes() == 0


def test_a_result_has_the_alignment_of_its_span(lib):
    for y in [lib.padded(5, like="cupy") for _ in range(4)]:
        assert (y.shape, y.strides, y.data.ptr % 1024) == ((5, 3), (1024, 4), 0)


def test_an_empty_result_is_an_empty_array(lib):
    x = cupy.empty((0, 3), "float32")
    assert lib.add(x, x).shape == lib.quadruple(x).shape == (0, 3)


def test_a_host_result_is_refused_for_cupy(lib):
    with pytest.raises(BufferError, match="CuPy cannot take memory on cpu"):
        lib.to_host(np.zeros(3, "float32"), like="cupy")


@pytest.mark.parametrize(
    "select",
    [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::-2], lambda a: a[1, 2, ...], lambda a: a[:0]],
)
@pytest.mark.parametrize("convert", [lambda view: view.to("cupy"), cupy.from_dlpack, cupy.asarray])
def test_cupy_takes_a_view_with_no_copy(select, convert):
    base = dlspan.view(unordered(), stream=0)
    view, expected = select(base), select(peek(base))
    array = convert(view)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    if expected.size:
        assert (array.data.ptr, array.strides) == (expected.ctypes.data, expected.strides)


def test_the_memory_of_an_array_spans_all_of_its_elements():
    base = unordered()
    memory = base[::-1, ::-1].to(cupy.ndarray).data.mem
    assert (memory.ptr, memory.size) == (base.ptr, base.nbytes)


def test_an_array_keeps_its_view_alive():
    view = unordered()
    alive, array = weakref.ref(view), view.to("cupy")[0]
    del view
    assert alive() is not None
    del array
    assert alive() is None


def test_what_cupy_cannot_take_is_refused():
    base = unordered(1)
    readonly = dlspan.StridedMemoryView.from_buffer(base, 6, is_readonly=True)
    with pytest.raises(BufferError, match="read-only"):
        readonly.to("cupy")
    with pytest.raises(BufferError, match="not aligned"):
        dlspan.StridedMemoryView.from_buffer(base, 1, dtype="complex64", offset=4).to("cupy")
    with pytest.raises(BufferError, match="dtype float8"):
        base.view(ml_dtypes.float8_e5m2).to("cupy")
    with pytest.raises(BufferError, match="on cpu"):
        dlspan.view(np.zeros(3)).to("cupy")
    copied = readonly.to("cupy", copy=True)
    driver.finish()
    assert holds(copied, 1)


def test_a_subclass_that_overrides_dlpack_is_read_through_it(lib):
    class FirstRow(cupy.ndarray):
        def __dlpack__(self, **options):
            return self.view(type=cupy.ndarray)[0].__dlpack__(**options)

    x = cupy.empty(SHAPE, "float32").view(type=FirstRow)
    assert dlspan.view(x).shape == (3,)
    assert type(lib.add(x, x)) is cupy.ndarray

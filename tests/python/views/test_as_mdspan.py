"""view.as_mdspan(), read back by CCCL's real mdspan and compared with NumPy."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dlspan
from cuda_headers import HOST_FLAGS
from support import ROOT, run_python

LAYOUTS = ["right", "left", "stride", "relaxed"]


@pytest.fixture(scope="module")
def lib():
    return dlspan.compile(ROOT / "tests/kernels/mdspan_bytes.cpp", flags=HOST_FLAGS)


@st.composite
def arrays(draw, layout, rank):
    shape = draw(st.tuples(*[st.integers(0, 4)] * rank))
    array = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    if layout in ("right", "left"):
        return array if layout == "right" else array.T
    steps = st.sampled_from([1, 2, 3] if layout == "stride" else [-2, -1, 1, 2])
    array = array[(*(slice(None, None, draw(steps)) for _ in shape), ...)]
    if layout == "relaxed" and array.size and rank and draw(st.booleans()):
        array = np.broadcast_to(array[:1], array.shape)
    return array.transpose(draw(st.permutations(range(rank))))


@pytest.mark.parametrize("rank", range(6))
@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15, deadline=None)
@given(data=st.data())
def test_a_real_mdspan_reads_numpys_values_from_the_bytes(lib, layout, index, rank, data):
    array = data.draw(arrays(layout, rank))
    seen = np.full(array.shape, np.nan, "float32")
    getattr(lib, f"{layout}_{index}")(bytes(dlspan.view(array).as_mdspan(layout, index)), seen)
    np.testing.assert_array_equal(seen, array)


def test_the_default_is_layout_stride_with_64_bit_indices():
    array = np.zeros((4, 6))[::2, ::3]
    mdspan = dlspan.view(array).as_mdspan()
    assert np.frombuffer(bytes(mdspan), "int64").tolist() == [array.ctypes.data, 2, 2, 12, 3]
    assert mdspan.cpp_type == (
        "cuda::std::mdspan<double, cuda::std::dextents<cuda::std::int64_t, 2>, "
        "cuda::std::layout_stride>"
    )


def test_a_read_only_view_has_const_elements(framework):
    view = dlspan.view(framework.array(np.zeros(3, "float32")))
    assert ("<const float" in view.as_mdspan().cpp_type) == (framework.name == "jax")


@pytest.mark.parametrize("index", ["int32", np.int32, np.dtype("int32")])
def test_the_index_type_may_be_a_dtype(index):
    assert len(bytes(dlspan.view(np.zeros((2, 3))).as_mdspan(index_type=index))) == 24


@pytest.mark.parametrize(
    ("array", "options", "error", "message"),
    [
        (np.zeros((2, 3)), {"layout": "left"}, ValueError, "use layout='stride'"),
        (np.zeros(3)[::-1], {}, ValueError, "use layout='relaxed'"),
        (np.broadcast_to(0.0, 3), {"layout": "right"}, ValueError, "use layout='relaxed'"),
        (
            np.broadcast_to(0.0, 2**31),
            {"layout": "relaxed", "index_type": "int32"},
            ValueError,
            "use index_type='int64'",
        ),
        (np.zeros(3), {"layout": "C"}, ValueError, "layout is 'stride'"),
        (np.zeros(3), {"layout": 1}, ValueError, "not 1"),
        (np.zeros(3), {"index_type": "int16"}, ValueError, "index_type is"),
        (np.zeros(3), {"index_type": np.uint32}, ValueError, "index_type is"),
        (np.zeros(3), {"dtype": "float32"}, TypeError, "expected dtype float32.*float64"),
    ],
)
def test_what_the_mdspan_cannot_hold_is_refused(array, options, error, message):
    with pytest.raises(error, match=message):
        dlspan.view(array).as_mdspan(**options)


def test_an_mdspan_keeps_the_memory_alive():
    array = np.zeros(3)
    alive, mdspan = weakref.ref(array), dlspan.view(array).as_mdspan(dtype=np.float64)
    del array
    assert isinstance(mdspan, dlspan.Mdspan)
    assert mdspan.view.exporting_obj is alive()
    del mdspan
    assert alive() is None


def test_a_view_that_holds_its_own_mdspan_is_collected():
    class Cached(dlspan.StridedMemoryView):
        pass

    view = Cached(np.zeros(3))
    view.mdspan, alive = view.as_mdspan(), weakref.ref(view)
    del view
    gc.collect()
    assert alive() is None


def test_an_mdspan_comes_only_from_a_view():
    for kind in (dlspan.Mdspan, type(dlspan.view(b"").as_mdspan())):
        with pytest.raises(TypeError):
            kind()


@pytest.mark.parametrize("rank", [0, 2, 12])
def test_cupy_finds_the_bytes_where_it_finds_those_of_its_own_mdspan(rank):
    import cupy

    host = np.zeros((2,) * rank, "float32")
    memory = cupy.cuda.UnownedMemory(host.ctypes.data, host.nbytes, host, 0)
    array = cupy.ndarray(host.shape, host.dtype, cupy.cuda.MemoryPointer(memory, 0))
    ours = dlspan.view(array, stream=-1).as_mdspan()
    assert isinstance(ours, cupy.cuda.function.CPointer)
    assert ctypes.string_at(ours.ptr, len(bytes(ours))) == bytes(ours)
    if rank == 2:
        theirs = array.mdspan(index_type=np.int64)
        assert ctypes.string_at(theirs.ptr, 40) == bytes(ours)


def test_an_mdspan_imports_no_cupy_but_serves_one_that_comes_later():
    output = run_python("""
        import sys, dlspan
        view = dlspan.view(b"abc")
        print(len(bytes(view.as_mdspan())), "cupy" in sys.modules)
        import cupy
        print(isinstance(view.as_mdspan(), cupy.cuda.function.CPointer))
    """)
    assert output == "24 False\nTrue\n"

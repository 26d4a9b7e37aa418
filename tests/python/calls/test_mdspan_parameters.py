"""CCCL's mdspans as the parameters of exported functions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import dlspan
from cuda_headers import HOST_FLAGS
from support import ROOT

BASE = np.arange(30, dtype="float32").reshape(6, 5)
ARRAYS = {
    "rows": BASE,
    "columns": BASE.T,
    "gaps": BASE[1:, ::2],
    "reversed": BASE[::-1, ::-2],
    "repeated": np.broadcast_to(BASE[0], (3, 5)),
    "windows": as_strided(BASE, (4, 3), (4, 4)),
    "one_row": BASE[::-1][:1],
    "empty": BASE[::-1, :0],
}
TRIVIAL = {"one_row", "empty"}
ACCEPTS = {
    "right": {"rows", *TRIVIAL},
    "span_as_rows": {"rows", *TRIVIAL},
    "left": {"columns", *TRIVIAL},
    "stride": {"rows", "columns", "gaps", *TRIVIAL},
    "relaxed": set(ARRAYS),
    "relaxed32": set(ARRAYS),
    "span": set(ARRAYS),
}


@pytest.fixture(scope="module")
def lib():
    return dlspan.compile(ROOT / "tests/kernels/mdspans.cpp", flags=HOST_FLAGS)


@pytest.mark.parametrize("array", ARRAYS)
@pytest.mark.parametrize("kernel", ACCEPTS)
def test_a_layout_takes_exactly_the_strides_that_it_can_hold(lib, kernel, array):
    if array in ACCEPTS[kernel]:
        np.testing.assert_array_equal(getattr(lib, kernel)(ARRAYS[array]), ARRAYS[array])
    else:
        with pytest.raises(ValueError, match="strides"):
            getattr(lib, kernel)(ARRAYS[array])


def test_results_belong_to_the_callers_framework(lib, framework):
    y = lib.stride(framework.array(BASE))
    assert isinstance(y, framework.array_type)
    np.testing.assert_array_equal(y, BASE)


def test_an_output_is_allocated_in_the_mdspans_layout(lib):
    np.testing.assert_array_equal(lib.count_up(like="numpy"), np.arange(6).reshape(3, 2).T)


@pytest.mark.parametrize("layout", ["right", "stride", "relaxed"])
def test_rank_zero(lib, layout):
    assert getattr(lib, f"only_{layout}")(BASE[2, 3, ...]) == 13


def test_an_mdspan_may_be_optional(lib):
    assert (lib.total(), lib.total(BASE[1])) == (0, 35)


def test_a_static_extent_is_checked(lib):
    np.testing.assert_array_equal(lib.fixed(BASE.reshape(10, 3)), BASE.reshape(10, 3))
    with pytest.raises(ValueError, match="extent 1 is fixed at 3, but got 5"):
        lib.fixed(BASE)


def test_the_whole_reach_must_fit_the_index_type(lib):
    wide = np.arange(256, dtype="float32").reshape(2, 128)
    np.testing.assert_array_equal(lib.tiny(wide[:1, :127:126]), [[0, 126]])
    for array in (wide[:, :1], wide[:1, ::127], wide[:0]):
        with pytest.raises(ValueError, match="index type, which ends at 127"):
            lib.tiny(array)


def test_an_accessors_alignment_is_checked(lib):
    aligned = np.asarray(dlspan.view(BASE).copy())
    np.testing.assert_array_equal(lib.aligned(aligned), BASE)
    with pytest.raises(ValueError, match="aligned to 64 bytes"):
        lib.aligned(aligned[1:])


def test_a_span_of_another_rank_is_refused(lib):
    with pytest.raises(ValueError, match=r"rank|axes"):
        lib.span(BASE[0])


def test_dtype_and_constness_are_checked(lib):
    with pytest.raises(TypeError, match="float32"):
        lib.right(BASE.astype("float64"))
    with pytest.raises(ValueError, match="read-only"):
        lib.right(BASE, y=np.broadcast_to(BASE.copy(), BASE.shape))


@pytest.mark.parametrize("kernel", ["wrapped", "device_mdspan"])
def test_a_device_mdspan_refuses_host_memory(lib, kernel):
    with pytest.raises(ValueError, match="cpu"):
        getattr(lib, kernel)(BASE)

"""`debug=True` finds bad indices, and elements that nobody wrote."""

import re
import subprocess

import jax
import ml_dtypes
import numpy as np
import pytest

import dlspan
import dlspan.jax
from builds import Spy, needs_nvcc, source
from support import ROOT, STRICT

X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture(scope="module")
def lib():
    return dlspan.compile(ROOT / "tests/kernels/careless.cpp", flags=STRICT[1:], debug=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("index", 0, 3), "index (0, 3) is out of range for shape (2, 3)"),
        (("index", -1, 0), "index (-1, 0) is out of range for shape (2, 3)"),
        (("one index", 1), "index (1,) has another rank than shape (2, 3)"),
        (("in row", 2), "row 2 is out of range for shape (2, 3)"),
        (("in row", 0, 3), "index (3,) is out of range for shape (3,)"),
        (("flat", 6), "flat index 6 is out of range for shape (2, 3)"),
        (("flat", -1), "flat index -1 is out of range for shape (2, 3)"),
        (("extent", 2), "axis 2 is out of range for shape (2, 3)"),
        (("stride", 2), "axis 2 is out of range for shape (2, 3)"),
    ],
)
def test_bad_index_is_named_with_the_shape(lib, arguments, message):
    with pytest.raises(IndexError, match=re.escape(f"reach(): {message}")):
        lib.reach(X, *arguments)


def test_last_good_index_passes(lib):
    reached = [("index", 1, 2), ("in row", 1, 2), ("flat", 5), ("extent", 1), ("extent", -3)]
    assert [lib.reach(X, *each) for each in reached] == [5, 5, 5, 3, 1]


def test_list_index_is_checked(lib):
    assert lib.item([4, 5], 1) == 5
    with pytest.raises(IndexError, match="index 2 is out of range for a list of 2"):
        lib.item([4, 5], 2)


@pytest.mark.parametrize("count", [1, 3])
def test_row_counts_must_agree(lib, count):
    lib.rows(X, X)
    with pytest.raises(IndexError, match=rf"2 rows of shape \(2, 3\) got the {count} rows"):
        lib.rows(X, np.ones((count, 3), "f"))


FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
NARROW = [ml_dtypes.bfloat16, *(f"float8_{each}" for each in FLOAT8)]


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64", *NARROW])
def test_new_output_is_nan(lib, dtype):
    assert np.isnan(lib.forget(np.ones((3, 5), dtype))).all()


def test_new_outputs_of_every_framework_are_nan(lib, framework):
    assert np.isnan(np.asarray(lib.forget(framework.array(X)))).all()
    assert np.isnan(np.asarray(lib.fresh(5, like=framework.name))).all()
    assert lib.forget(framework.array(X[:0])).shape == (0, 3)


def test_lists_and_padded_rows_are_filled_but_not_what_was_given(lib):
    state = np.zeros(4, "f")
    ys, padded = lib.forget_some(state, [X[0], X[1, :2]])
    assert all(np.isnan(each).all() for each in (*ys, padded))
    assert state.tolist() == [1, 0, 0, 0]
    assert (lib.forget(X, y=X.copy()) == X).all()


def test_outputs_of_xla_are_nan(lib):
    state, y = jax.jit(dlspan.jax.register(lib.first_only))(X[1])
    np.testing.assert_array_equal(state, [4, 4, 5])
    np.testing.assert_array_equal(y, [4, np.nan, np.nan])


def test_only_a_debug_build_has_symbols_and_flags_may_optimise_it(tmp_path, cache):
    spy = Spy(tmp_path)
    built = [dlspan.build(source("1"), compiler=spy.path, debug=each) for each in (False, True)]
    assert [b".debug_line" in each.read_bytes() for each in built] == [False, True]
    dlspan.build(source("1"), compiler=spy.path, debug=True, flags=["-O2"])
    levels = [re.findall(r" -O\d", run) for run in spy.runs if " -c " in run]
    assert levels == [[" -O3"], [], [" -O2"]]


@needs_nvcc
def test_device_code_traps_only_in_a_debug_build(tmp_path):
    (tmp_path / "k.cu").write_text("""
        #include <dlspan/span.hpp>
        __global__ void k(dlspan::DeviceSpan<float, 2> x) { x(1, threadIdx.x) = 0; }
    """)

    def ptx(*flags):
        options = ["-std=c++20", "-Werror=all-warnings", f"-I{dlspan.include_dir()}", *flags]
        subprocess.run(["nvcc", *options, "-ptx", "k.cu"], cwd=tmp_path, check=True)
        return (tmp_path / "k.ptx").read_text()

    assert "trap;" in ptx("-DDLSPAN_DEBUG=1")
    assert "trap;" not in ptx()

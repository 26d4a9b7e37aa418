"""Objects that have only `__array__`."""

import gc
import weakref

import dask.array
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr

import dlspan
from support import kernels

pytestmark = pytest.mark.readers

UNITS = pint.UnitRegistry()


def values():
    return np.arange(1.0, 5.0)


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        assert not copy
        return self.array


class Old(Wrapper):
    def __array__(self, dtype=None):
        return self.array


class OldCopying(Wrapper):
    def __array__(self, dtype=None):
        return self.array.copy()


class Ignoring(Wrapper):
    def __array__(self, dtype=None, copy=None):
        return self.array.copy()[::-1]


class Annotated(Wrapper):
    def __init__(self, **meaning):
        super().__init__(values())
        vars(self).update(meaning)


SHARED = {
    "series": lambda: pd.Series(values()),
    "strided series": lambda: pd.Series(values())[::2],
    "column": lambda: pd.DataFrame({"a": values(), "b": [1, 2, 3, 4]})["b"],
    "frame": lambda: pd.DataFrame(values().reshape(2, 2), columns=["units", "mask"]),
    "index": lambda: pd.Index(values()),
    "polars": lambda: pl.Series(values()),
    "polars frame": lambda: pl.DataFrame({"a": values()}),
    "xarray": lambda: xr.DataArray(values().reshape(2, 2), attrs={"units": "m"}).T,
    "coordinate": lambda: xr.DataArray(values(), coords={"x": values()}).x,
    "variable": lambda: xr.Variable("x", values()),
    "new": lambda: Wrapper(values()),
    "old": lambda: Old(values()),
}
COPIED = {
    "mixed frame": lambda: pd.DataFrame({"a": values(), "b": [1, 2, 3, 4]}),
    "categories": lambda: pd.Series(values(), dtype="category"),
    "chunks": lambda: pl.concat([pl.Series(values())] * 2, rechunk=False),
    "bits": lambda: pl.Series([True, False]),
    "arrow chunks": lambda: pa.chunked_array([values(), values()]),
    "old": lambda: OldCopying(values()),
    "ignoring": lambda: Ignoring(values()),
}
LOSSY = {
    "pandas": (lambda: pd.Series([1, None], dtype="Int64"), "nulls"),
    "pandas frame": (lambda: pd.DataFrame({"a": pd.array([1.0, None]), "b": [1, 2]}), "nulls"),
    "pandas frame of one": (lambda: pd.DataFrame({"a": pd.array([1.0, None])}), "nulls"),
    "polars": (lambda: pl.Series([1.0, None]), "nulls"),
    "polars structs": (lambda: pl.Series([{"a": 1.0}, {"a": None}]), "nulls"),
    "polars rows": (lambda: pl.Series([[1.0, None]], dtype=pl.Array(pl.Float64, 2)), "nulls"),
    "polars frame": (lambda: pl.DataFrame({"a": [1.0, None]}), "nulls"),
    "arrow": (lambda: pa.chunked_array([[1.0, None]]), "nulls"),
    "arrow table": (lambda: pa.table({"a": [1.0, None]}), "nulls"),
    "masked": (lambda: Wrapper(np.ma.masked_less(values(), 2)), "mask"),
    "own mask": (lambda: Annotated(mask=values() < 2), "mask"),
    "own unit": (lambda: Annotated(unit="m"), "unit"),
    "quantity": (lambda: 3.0 * UNITS.m, "units"),
    "quantity in xarray": (lambda: xr.DataArray(values() * UNITS.m), r"Quantity.*x\.data"),
    "dask": (lambda: dask.array.ones(4), r"x\.compute\(\)"),
    "dask in xarray": (lambda: xr.DataArray(dask.array.ones(4)), r"dask.*x\.values"),
}


@pytest.fixture(scope="module")
def lib():
    return kernels("converting")


@pytest.mark.parametrize("make", SHARED.values(), ids=SHARED)
def test_memory_is_shared_and_results_are_numpys(lib, make):
    x = make()
    expected = x.array if isinstance(x, Wrapper) else np.asarray(x)
    assert lib.address(x) == dlspan.view(x).ptr == expected.ctypes.data
    result = lib.as_given(x)
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, 2 * expected)


def test_the_first_input_still_decides_the_framework(lib):
    column, tensor = pd.Series(values()), torch.tensor(values())
    assert type(lib.product(column, tensor)) is np.ndarray
    assert type(lib.product(tensor, column)) is torch.Tensor
    assert type(lib.returned(column)) is np.ndarray
    assert type(lib.returned(column, like="torch")) is torch.Tensor


def test_an_array_interface_comes_first_and_still_gets_a_view(lib):
    x = Ignoring(values())
    x.__array_interface__ = x.array.__array_interface__
    assert lib.address(x) == x.array.ctypes.data
    assert type(lib.as_given(x)) is dlspan.StridedMemoryView


@pytest.mark.parametrize("name", ["xarray", "variable", "new", "old"])
def test_a_write_reaches_the_object(lib, name):
    x = SHARED[name]()
    lib.fill(x)
    assert (x.__array__(copy=False) if name != "old" else x.array).min() == 7


@pytest.mark.parametrize("name", ["series", "frame", "index", "polars", "coordinate"])
def test_what_says_that_it_is_read_only_is_not_written(lib, name):
    x = SHARED[name]()
    if name in ("series", "frame") and pd.__version__ < "3":
        pytest.skip("pandas shares writable memory before copy-on-write")
    assert dlspan.view(x).readonly
    with pytest.raises(ValueError, match=r"fill\(\): x is read-only"):
        lib.fill(x)


@pytest.mark.parametrize("make", COPIED.values(), ids=COPIED)
def test_a_copy_is_refused_with_a_remedy_that_works(lib, make):
    for use in lib.as_given, lib.fill:
        with pytest.raises(BufferError, match=r"\(\): x: \w+ cannot .* copy; pass np\.array\(x\)"):
            use(make())
    with pytest.raises(BufferError, match="without a copy"):
        dlspan.view(make())


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
@pytest.mark.parametrize("make", COPIED.values(), ids=COPIED)
def test_convert_allows_that_copy(lib, make):
    result = lib.twice(make())
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, 2 * np.asarray(make()))


def test_a_copy_that_the_object_keeps_is_not_written(lib):
    class Keeping(Wrapper):
        def __array__(self, dtype=None, copy=None):
            self.last = self.array.copy()
            return self.last

    with pytest.raises(BufferError, match="without a copy"):
        lib.fill(Keeping(values()))


@pytest.mark.parametrize(("make", "reason"), LOSSY.values(), ids=LOSSY)
def test_more_than_numbers_is_refused_even_with_convert(lib, make, reason):
    for use in dlspan.view, lib.as_given, lib.twice:
        with pytest.raises(BufferError, match=reason):
            use(make())


def test_a_nan_is_no_null(lib):
    frame = pd.DataFrame({"a": [np.nan], "b": [1]})
    np.testing.assert_array_equal(lib.twice(frame), [[np.nan, 2]])


def test_an_empty_column_has_nothing_to_copy(lib):
    assert lib.as_given(pl.Series([], dtype=pl.Float64)).shape == (0,)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (pd.Series(["a"], dtype=object), BufferError, "no dtype for NumPy's object"),
        (xr.Dataset({"a": ("x", values())}), TypeError, "expected a tensor, got Dataset"),
        (Wrapper([1.0]), TypeError, "returned list, not a NumPy array"),
        (pd.Series, TypeError, "expected a tensor .* got type"),
    ],
)
def test_what_gives_no_numbers_is_refused(lib, x, error, message):
    with pytest.raises(error, match=rf"as_given\(\): x: .*{message}"):
        lib.as_given(x)


def test_a_view_holds_the_array_when_the_object_lets_go():
    x = Wrapper(values())
    alive = weakref.ref(x.array)
    view = dlspan.view(x)
    exported = view.to("numpy")
    x.array = None
    del view
    gc.collect()
    assert alive() is not None
    assert exported.tolist() == [1, 2, 3, 4]
    del exported
    assert alive() is None

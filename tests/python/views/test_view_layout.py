"""Layout operations and copies, against NumPy."""

import itertools
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import dlspan
from consumers import assert_same

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
shapes = st.lists(st.sampled_from([4, 2, 3, 4, 2, 6, 1, 1, 0]), max_size=4)
DTYPES = ["uint8", "int16", "float32", "uint32", "int64", "complex128"]


def counting(shape, dtype="int16"):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


@st.composite
def factorisations(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, 9) if size % n == 0])))
        size //= shape[-1]
    return draw(st.permutations([*shape, draw(st.sampled_from([size, size, -1, size + 1]))]))


def numpy_index(x, key):
    """With a trailing `...`, NumPy gives a view of rank 0 instead of a scalar."""
    key = key if isinstance(key, tuple) else (key,)
    return x[key if ... in key else (*key, ...)]


def numpy_reshape(x, shape):
    result = x.reshape(shape)
    if x.size and not np.shares_memory(result, x):
        raise ValueError
    return result


def numpy_view(x, dtype):
    result = x.view(dtype)
    if x.size and any(
        n > 1 and s % result.itemsize for n, s in zip(result.shape, result.strides, strict=True)
    ):
        raise ValueError
    return result


def axes_of(x):
    return st.lists(st.integers(-x.ndim - 1, x.ndim), max_size=3).map(tuple)


any_entry = st.integers(-5, 4) | st.slices(4) | st.none() | st.just(...)

# Each method, NumPy's way to do it, and its arguments for an array. Some of those are invalid.
OPERATIONS = {
    "__getitem__": (
        numpy_index,
        lambda x: hnp.basic_indices(x.shape, allow_newaxis=True) | st.tuples(any_entry, any_entry),
    ),
    "reshape": (numpy_reshape, lambda x: factorisations(x.size)),
    "transpose": (np.transpose, lambda x: st.permutations(range(x.ndim)) | axes_of(x)),
    "squeeze": (np.squeeze, lambda x: st.none() | axes_of(x)),
    "broadcast_to": (
        np.broadcast_to,
        lambda x: hnp.broadcastable_shapes(x.shape, min_side=min([1, *x.shape])),
    ),
    "view": (numpy_view, lambda x: st.sampled_from(DTYPES)),
}
names = st.sampled_from(["__getitem__", "reshape", *OPERATIONS])


def assert_describes(view, x):
    assert (view.shape, view.dtype, view.readonly) == (x.shape, x.dtype, not x.flags.writeable)
    assert (view.c_contiguous, view.f_contiguous) == (x.flags.c_contiguous, x.flags.f_contiguous)
    assert view.ptr == x.ctypes.data or not x.size
    for extent, ours, theirs in zip(x.shape, view.strides, x.strides, strict=True):
        assert ours * x.itemsize == theirs or extent == 1 or not x.size


@seeded
@given(shapes, st.sampled_from(DTYPES), st.data())
def test_chain_of_layout_operations_matches_numpy(shape, dtype, data):
    x = counting(shape, dtype)
    view = dlspan.view(x)
    for _ in range(5):
        name = data.draw(names)
        operate, arguments = OPERATIONS[name]
        argument = data.draw(arguments(x))
        try:
            x = operate(x, argument)
        except (ValueError, IndexError) as error:
            with pytest.raises(ValueError if isinstance(error, ValueError) else IndexError):
                getattr(view, name)(argument)
        else:
            view = getattr(view, name)(argument)
            assert_describes(view, x)
    order = data.draw(st.sampled_from("CFAK"))
    assert_same(view.copy(order).to("numpy"), x)


def test_numpys_other_spellings_work():
    x = counting((2, 1, 6))
    view = dlspan.view(x)
    for operate in (
        lambda a: a.T,
        lambda a: a.reshape(3, -1),
        lambda a: a.reshape(np.array([4, 3])),
        lambda a: a.transpose(),
        lambda a: a.transpose(2, 0, 1),
        lambda a: a.squeeze(axis=1),
        lambda a: a.view(),
        lambda a: a[np.int8(-1), :, np.int64(5) : -(2**70) : -2],
        lambda a: a[:: 2**62],
    ):
        assert_describes(operate(view), operate(x))
    assert [row.ptr for row in view] == [row.ctypes.data for row in x]


@pytest.mark.parametrize(
    "key",
    [
        [0],
        np.array([0]),
        True,
        np.True_,
        0.0,
        "a",
        2**70,
        (None,) * 64,
    ],
    ids=str,
)
def test_index_that_is_not_basic_is_refused(key):
    with pytest.raises(IndexError):
        dlspan.view(b"ab")[key]


def test_view_of_rank_0_has_no_length():
    for operate in (len, iter):
        with pytest.raises(TypeError, match="rank 0"):
            operate(dlspan.view(b"a")[0])


def test_packed_view_starts_on_a_byte():
    view = dlspan.view(b"\x21\x43\x65").view("int4_packed")
    assert (view.shape, bytes(view[2:].copy().view("uint8"))) == ((6,), b"\x43\x65")
    with pytest.raises(ValueError, match="inside a byte"):
        view[1:]


@st.composite
def windows(draw, shape):
    """A function that cuts `shape` out of a cube of side 8, in some order and direction."""
    steps = [draw(st.sampled_from([1, 2, -1, -2])) for _ in shape]
    starts = [draw(st.integers(0, 1)) for _ in shape]
    axes = draw(st.permutations(range(3)))
    key = [slice(start, start + n) for start, n in zip(starts, shape, strict=True)]
    rest = (0,) * (3 - len(shape))
    stepping = tuple(slice(None, None, step) for step in steps)
    return lambda cube: cube.transpose(axes)[stepping][*key, *rest, ...]


@seeded
@given(hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3), st.data())
def test_copy_within_one_array_matches_numpy(shape, data):
    source_shape = [data.draw(st.sampled_from([n, n, 1])) for n in shape]
    source = data.draw(windows(source_shape[data.draw(st.integers(0, 1)) :]))
    destination = data.draw(windows(shape))
    cube = counting((8, 8, 8), data.draw(st.sampled_from(DTYPES)))
    expected = cube.copy()
    destination(expected)[...] = source(cube)
    if data.draw(st.booleans()):
        dlspan.view(destination(cube)).copy_from(source(cube))
    else:
        dlspan.view(source(cube)).copy_to(destination(cube))
    assert_same(cube, expected)


@pytest.mark.parametrize("order", "CFAK")
@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("step", [1, -2])
def test_copy_has_numpys_order(order, axes, step):
    x = counting((2, 4, 3))[:, ::step].transpose(axes)
    x.flags.writeable = False
    copied = dlspan.view(x).copy(order=order)
    assert copied.to("numpy").strides == x.copy(order).strides
    assert (copied.readonly, copied.ptr % 64) == (False, 0)
    assert_same(copied.to("numpy"), x)


def test_impossible_copy_is_refused():
    view = dlspan.view(counting((2, 3)))
    repeating = np.lib.stride_tricks.as_strided(counting(3), (2, 3), (0, 2))
    for operate, error, message in (
        (lambda: view.copy_from(counting(3, "int32")), TypeError, "does not convert"),
        (lambda: view.copy_from(counting(2)), ValueError, "broadcast"),
        (lambda: view.copy_to(counting(3)), ValueError, "broadcast"),
        (lambda: view.copy_to(repeating), ValueError, "overlaps itself"),
        (lambda: view.copy_from(1), TypeError, "expected a tensor"),
        (lambda: view.copy("X"), ValueError, "order"),
    ):
        with pytest.raises(error, match=message):
            operate()
    assert_same(view.to("numpy"), counting((2, 3)))


def test_large_copy_releases_the_gil():
    source, destination = dlspan.view(np.ones((1024, 1024))).T, dlspan.empty((1024, 1024), float)
    may_run, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(may_run.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the other thread runs only if this one lets go.
    try:
        thread.start()
        may_run.set()
        assert any(destination.copy_from(source) or ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()

"""Parameters, results and errors of a kernel call."""

import inspect
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import dlspan
from support import FRAMEWORKS, FREE_THREADED, OLD_TORCH, kernels

pytestmark = pytest.mark.readers

A = np.arange(6, dtype="f").reshape(2, 3)
X = np.array([1, 10, 100], "f")


@pytest.fixture
def lib():
    return kernels("calls")


def test_result_is_in_the_callers_framework(lib, framework):
    for _ in range(2):  # The first call of a type takes another path.
        y = lib.matvec(framework.array(A), framework.array(X), scale=2.0)
        assert isinstance(y, framework.array_type)
        np.testing.assert_array_equal(y, 2 * A @ X)


def test_framework_is_that_of_like_then_an_output_then_the_first_tensor(lib):
    a, x = torch.from_numpy(A), dlspan.view(X)
    assert isinstance(lib.matvec(a, X), torch.Tensor)
    assert isinstance(lib.matvec(dlspan.view(a), X), np.ndarray)
    assert isinstance(lib.matvec(memoryview(A), x), dlspan.StridedMemoryView)
    assert isinstance(lib.split_signs(X, True, like=a).first, torch.Tensor)
    assert isinstance(lib.throws(X, "fine", y=torch.empty(3)).result, torch.Tensor)
    for framework in FRAMEWORKS.values():
        for like in (framework.name, framework.array_type, framework.array(X)):
            assert isinstance(lib.matvec(a, x, like=like), framework.array_type)
    with pytest.raises(ValueError, match=r"matvec\(\): like: 'pandas' is no framework"):
        lib.matvec(a, x, like="pandas")
    with pytest.raises(TypeError, match="cannot make a list"):
        lib.matvec(a, x, like=[])


def test_output_given_by_name_is_filled_and_returned(lib, mutable_framework):
    a, x, y = map(mutable_framework.array, (A, X, np.zeros(2, "f")))
    assert lib.matvec(a, x, y=y) is y
    np.testing.assert_array_equal(y, A @ X)
    assert lib.matvec(a, x, y=None) is not y


def test_jax_result_is_never_narrowed(lib):
    with pytest.raises(BufferError, match=r"halves\(\): the result: JAX would narrow float64"):
        lib.halves(jnp.ones(3))


def test_jax_array_is_never_written(lib):
    with pytest.raises(ValueError, match="out is read-only"):
        lib.add(X, X, jnp.zeros(3))


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        (
            (A, np.ones(4, "f")),
            {},
            ValueError,
            "x has shape (4,), but n is 3 (from a, shape (2, 3))",
        ),
        ((X, X), {}, ValueError, "a has shape (3,), but a[m, n] needs rank 2"),
        (
            (A, X),
            {"y": X.copy()},
            ValueError,
            "y has shape (3,), but m is 2 (from a, shape (2, 3))",
        ),
        ((A, X.astype("d")), {}, TypeError, "x has dtype float64, but must be float32"),
        ((A, [1.0, 2.0, 3.0]), {}, TypeError, "x: expected a tensor"),
        ((A, None), {}, TypeError, "got NoneType"),
        ((A, X), {"y": True}, TypeError, "y: expected a tensor"),
        ((A, X.astype(">f4")), {}, BufferError, "x: the array's byte order"),
        ((A, X, "2"), {}, TypeError, "scale: expected a float, got str"),
        ((A,), {}, TypeError, "missing the required argument 'x'"),
        ((), {"x": X}, TypeError, "missing the required argument 'a'"),
        (
            (A, X, 1.0, X),
            {},
            TypeError,
            "at most 3 positional arguments, but got 4; pass y by name",
        ),
        ((A, X), {"a": A}, TypeError, "multiple values for argument 'a'"),
        ((A, X), {"z": 1}, TypeError, "unexpected keyword argument 'z'"),
    ],
)
def test_wrong_argument_is_named(lib, args, kwargs, error, message):
    with pytest.raises(error, match=r"^matvec\(\).*" + re.escape(message)):
        lib.matvec(*args, **kwargs)


def test_keywords_need_not_be_interned(lib):
    np.testing.assert_array_equal(
        lib.matvec(**{"".join(["sc", "ale"]): 3, "x": X, "a": A}), 3 * A @ X
    )


def padded(rows, columns, pitch, offset=0):
    memory = np.asarray(dlspan.empty(rows * pitch + 64, "float32"))
    start = -memory.ctypes.data % 128 // 4 + offset
    matrix = memory[start : start + rows * pitch].reshape(rows, pitch)[:, :columns]
    matrix[:] = np.arange(rows * columns).reshape(rows, columns)
    return matrix


LAYOUTS = {
    "row-major": (padded(3, 5, 5), {"contiguous", "unit_stride"}),
    "column-major": (padded(3, 5, 5).T, {"column_major"}),
    "padded rows": (padded(3, 5, 32), {"unit_stride", "aligned"}),
    "shifted rows": (padded(3, 5, 32, offset=1), {"unit_stride"}),
    "reversed rows": (padded(3, 5, 32)[::-1], {"unit_stride", "aligned"}),
    "reversed columns": (padded(3, 5, 5)[:, ::-1], set()),
    "broadcast": (np.broadcast_to(np.float32(2), (3, 5)), set()),
    "one row": (padded(3, 5, 7)[:1], {"contiguous", "column_major", "unit_stride", "aligned"}),
    "empty": (padded(3, 6, 7)[:0, ::-2], {"contiguous", "column_major", "unit_stride", "aligned"}),
}


@pytest.mark.parametrize(
    "kernel", ["strided", "contiguous", "column_major", "unit_stride", "aligned"]
)
@pytest.mark.parametrize(("x", "fits"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout_is_accepted_or_refused(lib, kernel, x, fits):
    if kernel == "strided" or kernel in fits:
        np.testing.assert_array_equal(lib[kernel](x), x)
    else:
        with pytest.raises(ValueError, match=rf"{kernel}\(\): x .*must.*pass an? (aligned )?copy"):
            lib[kernel](x)


def test_outputs_are_allocated_in_their_spans_layout(lib, mutable_framework):
    like = mutable_framework.name
    assert dlspan.view(lib.column_major(padded(3, 5, 5).T, like=like)).strides == (1, 5)
    aligned = dlspan.view(lib.aligned(padded(3, 5, 32), like=like))
    assert (aligned.strides, aligned.ptr % 128) == ((32, 1), 0)


def test_stride_that_addresses_nothing_is_the_layouts_own(lib):
    assert lib.leading_stride(padded(3, 5, 7)[:1]) == 5
    assert lib.leading_stride(torch.zeros(20).as_strided((1, 5), (9, 1))) == 5


def test_misaligned_element_is_refused(lib):
    x = np.frombuffer(bytearray(13), "f", offset=1)
    with pytest.raises(ValueError, match="x must have its data aligned to 4 bytes"):
        lib.matvec(A, x)


def test_rank_zero_and_complex(lib, framework):
    assert lib.magnitude(framework.array(np.array(3 + 4j, "F"))) == 5


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_are_range_checked(lib, name):
    limits = np.iinfo(name)
    for value in (limits.min, limits.max, np.int8(5)):
        assert lib[name](value) == value
    for value in (limits.min - 1, limits.max + 1, 10**30, -(10**30)):
        with pytest.raises(OverflowError, match=f"value: .* does not fit in {name}"):
            lib[name](value)


@pytest.mark.parametrize(
    ("kernel", "value"),
    [
        *[("int32", value) for value in (1.0, True, "1", None, np.array(1.0), torch.tensor(1))],
        *[
            ("real", v)
            for v in (1j, np.complex64(1), True, np.True_, "1", np.str_("1"), np.ones(1))
        ],
        *[("flag", value) for value in (1, None, "")],
        *[("text", value) for value in (b"a", 1)],
        *[("dtype", value) for value in ("float33", ">f4", 4, [], None)],
        *[("ints", value) for value in (1, "12", [1.0], np.ones(2), iter([1]))],
    ],
)
def test_scalar_is_not_converted_from_another_kind(lib, kernel, value):
    with pytest.raises(TypeError, match=rf"{kernel}\(\): value: (item 0: )?expected"):
        lib[kernel](value)


@pytest.mark.parametrize(
    ("kernel", "value", "expected"),
    [
        *[("real", value, 0.5) for value in (0.5, np.float32(0.5), Fraction(1, 2))],
        ("real", 3, 3.0),
        ("half", 1 / 3, float(np.float16(1 / 3))),
        ("flag", np.True_, True),
        ("flag", False, False),
        ("text", "naïve\0☃", "naïve\0☃"),
        ("c_text", "é", "é"),
        ("maybe", None, None),
        ("maybe", 3, 3),
        ("ints", range(3), [0, 1, 2]),
        ("ints", torch.Size([2, 3]), [2, 3]),
        ("ints", [], []),
        ("last", [1, 2, 2**40], 2**40),
        *[("dtype", v, dlspan.DType("float16")) for v in (torch.half, np.half, jnp.float16, "f2")],
    ],
)
def test_scalar_comes_back(lib, kernel, value, expected):
    result = lib[kernel](value)
    assert (result, type(result)) == (expected, type(expected))


def test_what_a_scalar_cannot_hold_is_refused(lib):
    with pytest.raises(ValueError, match="NUL"):
        lib.c_text("a\0b")
    with pytest.raises(OverflowError, match="40000 does not fit in int16"):
        lib.ints([1, 40000])
    with pytest.raises(ValueError, match=r"values has length 2, but must be values\[3\]"):
        lib.last([1, 2])


def test_defaults(lib):
    assert lib.defaults(1) == (1, -0.25, True, "same")
    assert lib.defaults(b=2, a=0, d="x", c=False) == (0, 2.0, False, "x")
    assert (lib.text(), lib.dtype(), lib.maybe(), lib.ints()) == ("it's", "bfloat16", None, [1, -2])


def test_signature_and_docstring_derive_from_the_declaration(lib):
    assert str(inspect.signature(lib.matvec)) == "(a, x, scale=1.0, *, y=None, like=None)"
    assert str(inspect.signature(lib.defaults)) == "(a, b=-0.25, *, c=True, d='same')"
    assert lib.matvec.__name__ == "matvec"
    assert lib.matvec.__doc__ == "Multiplies a by x.\n\nmatvec: a[m, n], x[n], scale = 1.0 -> y[m]"


@pytest.mark.parametrize("values", [[1, -1, 2], [-1]])
def test_result_size_may_depend_on_the_data(lib, framework, values):
    x = np.array(values, "f")
    result = lib.positives(framework.array(x))
    assert isinstance(result, framework.array_type)
    np.testing.assert_array_equal(result, np.flatnonzero(x > 0))


def test_returned_values_may_be_named(lib):
    result = lib.split_signs(X, False)
    assert result._fields == ("first", "second", "more", "count")
    assert (result.first.tolist(), result.second, result.count) == ([0, 1, 2], None, 3)
    assert [each.tolist() for each in result.more] == [[0, 1, 2]]
    assert pickle.loads(pickle.dumps(result)).count == 3


def test_named_result_hashes_as_its_tuple(lib):
    result = lib.scale_and_sum(dlspan.view(X))  # Unlike an array, a view has a hash.
    assert hash(result) == hash(tuple(result))


def test_outputs_come_before_the_returned_value(lib):
    y, total = result = lib.scale_and_sum(X)
    assert (y.tolist(), total, result._fields) == ([2, 20, 200], 222, ("y", "result"))


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((-1, 2), ValueError, "negative"),
        ((2**40, 2**40), ValueError, "overflows"),
        ((2**28, 2**28), MemoryError, "allocate|memory"),
    ],
)
def test_allocation_in_a_kernel_fails_cleanly(lib, shape, error, message):
    with pytest.raises(error, match=message):
        lib.allocate(*shape)


def test_the_least_integer_is_a_negative_extent_like_any_other():
    with pytest.raises(ValueError, match="negative extent"):
        kernels("operators").full([-(2**63)], 1.0, np.array(1.0))


def test_tensor_that_owns_nothing_is_an_error(lib):
    with pytest.raises(RuntimeError, match="owns nothing"):
        lib.nothing_owned()


class CountingResource(dlspan.HostMemoryResource):
    live = made = 0

    def allocate(self, size, *, stream=None):
        self.live += 1
        self.made += 1
        return super().allocate(size, stream=stream)

    def deallocate(self, ptr, size, *, stream=None):
        self.live -= 1
        super().deallocate(ptr, size, stream=stream)


@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [
        ("invalid_argument", ValueError, "no good"),
        ("out_of_range", IndexError, "no good"),
        ("bad_alloc", MemoryError, "out of memory"),
        ("logic_error", RuntimeError, "no good"),
        ("bytes", RuntimeError, r"no good \\xff"),
        ("int", RuntimeError, "no std::exception"),
        ("type", TypeError, "no good"),
        (
            "check",
            ValueError,
            r'calls.cpp:\d+: check failed: kind != "check": kind is check, of length 5',
        ),
    ],
)
def test_exception_becomes_pythons_and_leaks_nothing(lib, kind, error, message):
    with CountingResource() as resource, pytest.raises(error, match=rf"^throws\(\): .*{message}"):
        lib.throws(dlspan.view(X), kind)
    assert (resource.made, resource.live) == (2, 0)


@pytest.mark.parametrize("release_gil", [True, False])
def test_exception_from_a_kernel_without_a_context(lib, framework, release_gil):
    lib.check_positive.release_gil = release_gil
    lib.check_positive(framework.array(X))
    with pytest.raises(ValueError, match=r"^check_positive\(\): .*check failed: x\[0\] > 0$"):
        lib.check_positive(framework.array(-X))


def test_author_sets_the_default_of_release_gil(lib):
    assert (lib.matvec.release_gil, lib.add.release_gil) == (True, False)
    with pytest.raises(TypeError, match="True or False"):
        lib.add.release_gil = None


def meetings(lib, patience):
    arrivals = np.zeros(1, np.int32)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda _: lib.meet(arrivals, patience), range(2)))


def test_calls_from_two_threads_overlap_unless_the_gil_is_kept(lib):
    lib.meet.release_gil = True
    assert meetings(lib, 60.0) == [True, True]
    lib.meet.release_gil = False
    assert meetings(lib, 60.0 if FREE_THREADED else 0.05) == [FREE_THREADED] * 2


def test_written_tensor_may_not_overlap_another(lib, mutable_framework):
    x = mutable_framework.array(np.arange(8, dtype="f"))
    for a, out in [(x[:4], x[:4]), (x[:4], x[3:7]), (x[::2], x[:4])]:
        with pytest.raises(ValueError, match="out is written, but overlaps a"):
            lib.add(a, a, out)
    lib.add(x[:4], x[:4], x[4:])
    lib.add(x[::2], x[::2], x[1::2])
    assert x.tolist() == [0, 0, 2, 4, 0, 0, 4, 8]


def test_written_tensor_may_not_overlap_itself(lib):
    with pytest.raises(ValueError, match="out is written, but overlaps itself"):
        lib.add(X, X, torch.zeros(1).expand(3))
    with pytest.raises(ValueError, match="y is written, but overlaps itself"):
        lib.strided(A, y=torch.zeros(6).as_strided((2, 3), (2, 1)))
    woven = torch.zeros(8).as_strided((2, 3), (3, 2))
    np.testing.assert_array_equal(lib.strided(A, y=woven), A)


@pytest.mark.skipif(
    OLD_TORCH and not dlspan._core.native_readers, reason="a capsule holds the earlier storage"
)
def test_hooks_run_before_any_pointer_is_kept(lib):
    x = torch.ones(3)

    class Rebinds:
        def __float__(self):
            x.set_(torch.full((3,), 2.0))
            return 1.0

    assert lib.matvec(torch.ones(2, 3), x, Rebinds()).tolist() == [6, 6]

    class Shrinks:
        def __dlpack__(self, **options):
            x.set_(torch.ones(1))
            return X.__dlpack__(**options)

    with pytest.raises(ValueError, match=r"b has shape \(3,\), but n is 1"):
        lib.add(x, Shrinks(), torch.empty(3))

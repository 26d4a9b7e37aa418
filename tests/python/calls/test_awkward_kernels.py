"""Unusual but legal kernels, and illegal ones that must say why."""

import shutil

import numpy as np
import pytest

import dlspan
from support import ROOT

PEDANTIC = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]


@pytest.fixture(scope="module", params=[name for name in ("g++", "clang++") if shutil.which(name)])
def lib(request):
    source = ROOT / "tests/kernels/awkward.cpp"
    return dlspan.compile(source, flags=["-O0", *PEDANTIC], compiler=request.param)


def vectors(*sizes):
    return [np.ones(size, "float32") for size in sizes]


def test_a_result_may_point_into_an_argument(lib):
    text = "too long to fit inside a std::string"
    assert (lib.same_text(text), lib.tail(text)) == (text, text[1:])


def test_a_null_string_is_an_error(lib):
    with pytest.raises(RuntimeError, match="returned a null const char"):
        lib.no_text()


def test_a_reference_is_copied(lib):
    number, items = lib.kept()
    assert (number, list(items)) == (1, [2, 3])


def test_a_const_tensor_has_one_owner(lib):
    made = [lib.constant(value, like="numpy") for value in range(4)]
    assert np.concatenate(made).tolist() == [0, 1, 2, 3]


def test_context_by_value_and_spans_in_a_struct(lib):
    assert lib.by_value(np.float32([1, 2, 3])[::-1]).tolist() == [3, 2, 1]
    assert lib.by_value(np.float32([])).shape == (0,)


def test_lists_work_with_the_standard_library(lib):
    assert (lib.totals([10, 20]), lib.totals([], range(3), [5, 5])) == (29, 5)


def test_lists_of_one_fixed_length_share_their_extents(lib):
    assert [z.size for z in lib.pairs(vectors(3, 0), vectors(3, 0))] == [3, 0]
    with pytest.raises(ValueError, match=r"ys\[1\] has shape \(5,\), but n is 4 \(from xs\[1\]"):
        lib.pairs(vectors(3, 4), vectors(3, 5))


def test_lists_of_one_computed_length_share_their_extents(lib):
    assert [z.size for z in lib.fences(1, ys=vectors(3, 4), zs=True)] == [3, 4]
    assert lib.fences(0, ys=vectors(3)) is None
    with pytest.raises(ValueError, match="but n is 2"):
        lib.fences(0, xs=vectors(2), ys=vectors(3))
    with pytest.raises(ValueError, match=r"ys has length 1, but t\+1 is 2"):
        lib.fences(1, ys=vectors(3))


def test_dtypes_follow_each_item_and_an_optional_dtype(lib):
    xs = [np.ones(2, "int8"), np.ones((), "float64")]
    ys, z = lib.follow(xs)
    assert ([(y.dtype, y.shape) for y in ys], z) == ([(x.dtype, x.shape) for x in xs], None)
    assert lib.follow(xs, "uint16", z=True).z.dtype == np.uint16
    with pytest.raises(TypeError, match="from dtype, which is None"):
        lib.follow(xs, z=True)


@pytest.mark.parametrize(("dtype", "value"), [("float16", 6), ("int64", -1)])
def test_void_takes_what_the_typed_overloads_leave(lib, dtype, value):
    result = lib.first(np.full(2, 3, dtype))
    assert (result.y.dtype, result.value) == (dtype, value)


def test_a_list_has_at_most_2_to_the_24_items(lib):
    with pytest.raises(ValueError, match="at most 16777216 items"):
        lib.totals(range(2**24 + 1))
    with pytest.raises(ValueError, match="cannot hold 16777217 tensors"):
        lib.many(2**24 + 1)


def test_illegal_functions_say_why():
    source = """
        #include <dlspan/dlspan.hpp>
        void writes(dlspan::Span<float>&);
        const dlspan::Tensor<float>& lends();
        DLSPAN_EXPORT(writes, "x[n]");
        DLSPAN_EXPORT(lends, "");
    """
    with pytest.raises(dlspan.CompileError) as raised:
        dlspan.compile(source)
    assert "by value or by const reference" in str(raised.value)
    assert "return a Tensor by value" in str(raised.value)

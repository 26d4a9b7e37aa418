"""A signature's `where`, and the operators `//` and `%`."""

import itertools
import re

import numpy as np
import pytest

from support import kernels

pytestmark = pytest.mark.readers


@pytest.fixture
def lib():
    return kernels("conditions")


def ones(*shape, order="C"):
    return np.ones(shape, "f", order)


def strided(shape, strides):
    return np.ndarray(shape, "f", ones(256), 512, [4 * each for each in strides])


def refuses(message):
    return pytest.raises(ValueError, match=rf"\(\): the condition {re.escape(message)}$")


def accepts(kernel, *args):
    try:
        kernel(*args)
    except ValueError as error:
        if "the condition" not in str(error):
            raise
        return False
    return True


def test_condition_on_extents_is_quoted_with_its_values(lib, framework):
    assert lib.tiled(framework.array(ones(6, 16))).shape == (6,)
    with refuses("d % 8 == 0 fails: d % 8 is 4, where d is 12 (from x, shape (2, 12))"):
        lib.tiled(framework.array(ones(2, 12)))
    with refuses("t <= 6 fails: t is 7 (from x, shape (7, 8))"):
        lib.tiled(framework.array(ones(7, 8)))


def test_refused_call_writes_nothing(lib):
    y = np.zeros(2, "f")
    with pytest.raises(ValueError, match="the condition"):
        lib.tiled(ones(2, 4), y=y)
    assert y.tolist() == [0, 0]


def test_comparisons_chain_and_negate_as_in_python(lib):
    for n, k in itertools.product(range(4), range(-5, 6)):
        assert accepts(lib.top, ones(n), k) == (0 < k <= n)
        assert accepts(lib.along, ones(n), k) == (-n <= k < n and k != -1)


def test_condition_explains_what_would_also_spoil_an_output(lib):
    with refuses("0 < k <= n fails: k is 5 and n is 3 (from x, shape (3,))"):
        lib.top(ones(3), 5)
    with refuses("k > 0 fails: k is 0"):
        lib.blocks(ones(3), 0)


def test_extents_divide_as_in_python(lib):
    for a, b in itertools.product(range(-7, 8), (-3, -1, 1, 2, 3)):
        assert lib.floors(a, b).shape == (a // b + 9, a % b + 9)
    with pytest.raises(ValueError, match="a // b divides by zero, where a is 1 and b is 0"):
        lib.floors(1, 0)
    with pytest.raises(ValueError, match=r"y has shape \(2, 2\), but n % k is 1"):
        lib.blocks(ones(7), 3, y=ones(2, 2))


def test_conditions_divide_as_in_python_over_the_whole_range(lib):
    numbers = [-(2**63), 1 - 2**63, -7, -2, -1, 1, 2, 7, 2**63 - 1]
    for a, b in itertools.product([0, *numbers], numbers):
        q, r = divmod(a, b)
        assert accepts(lib.divided, a, b, min(q, 2**63 - 1), r) == (q < 2**63)
        assert not accepts(lib.divided, a, b, min(q, 2**63 - 1), r ^ 1)


def test_arithmetic_is_exact_or_refused(lib):
    lib.cubed(2**32 + 2)
    with refuses("a * a * a / k != 8 fails: a * a * a / k is 8, where a is 2 and k is 1"):
        lib.cubed(2)
    with pytest.raises(ValueError, match=rf"a \* a overflows 128 bits, where a is {2**64 - 1}"):
        lib.cubed(2**64 - 1)
    with pytest.raises(ValueError, match="/ k divides by zero"):
        lib.cubed(1, 0)
    with pytest.raises(ValueError, match="leaves a remainder: 27 is not a multiple of 2"):
        lib.cubed(3, 2)


def test_strides_count_elements(lib, mutable_framework):
    packed, k = mutable_framework.array(ones(3, 8)), mutable_framework.array(ones(3, 4))
    lib.paired(packed[:, :4], packed[:, 4:])
    with refuses(
        "stride(k, 0) == stride(v, 0) fails: stride(k, 0) is 4 (k has shape (3, 4) and strides "
        "(4, 1)) and stride(v, 0) is 8 (v has shape (3, 4) and strides (8, 1))"
    ):
        lib.paired(k, packed[:, 4:])


@pytest.mark.parametrize(
    ("shape", "strides", "holds"),
    [
        ((2, 3), (4, 1), True),
        ((2, 3), (-8, 1), True),
        ((2, 3), (3, 1), False),
        ((2, 1), (3, 1), False),
        ((2, 2, 3), (8, 3, 1), False),
        ((2, 1, 3), (3, 3, 1), True),
        ((2, 0), (3, 1), True),
        ((0, 2, 3), (6, 3, 1), True),
        ((3,), (3,), True),
        ((), (), True),
    ],
)
def test_stride_that_addresses_nothing_satisfies_any_condition(lib, shape, strides, holds):
    assert accepts(lib.rows, strided(shape, strides)) == holds


def test_output_counts_whether_it_is_new_or_given(lib):
    assert lib.small(ones(3, 4)).shape == (3, 8)
    for given in {}, {"y": ones(2, 2, 8)}:
        with refuses("size(y) <= 24 fails: size(y) is 32 (y has shape (2, 2, 8))"):
            lib.small(ones(2, 2, 4), **given)
    assert lib.alike(ones(2, 3, order="F")).flags.f_contiguous
    assert not accepts(lib.alike, ones(2, 3))


def test_condition_on_what_is_absent_holds(lib):
    assert lib.maybe(ones(4)).z is None
    assert lib.maybe(ones(3), ones(2), 4, z=True).z.shape == (3, 3)
    for given, text in [
        ({"w": ones(4)}, "m < n"),
        ({"w": ones(1)}, "size(w) != 1"),
        ({"k": 3}, "k % 2 == 0"),
        ({"z": True}, "size(z) < 16"),
    ]:
        with pytest.raises(ValueError, match=re.escape(f"the condition {text} fails")):
            lib.maybe(ones(4), **given)


def test_condition_sees_a_tensor_once_it_has_broadcast(lib):
    assert lib.spread(ones(4, 1), ones(2)).shape == (4, 2)
    assert not accepts(lib.spread, ones(4, 1), 1.0)
    with refuses("size(b) <= 8 fails: size(b) is 10 (b has shape (5, 2))"):
        lib.spread(ones(5, 1), ones(2))
    assert accepts(lib.repeated, ones(2, 3), ones(1, 3))
    assert not accepts(lib.repeated, ones(2, 3), ones(2, 3))


def test_condition_on_lists_holds_for_each_index(lib):
    x, w = ones(2, 3), ones(3)
    assert [y.shape for y in lib.listed([x, ones(4, 3)], w, [ones(6)])] == [(2,), (4,)]
    assert lib.listed([], w, []) == []
    with refuses("t < 4 fails: t is 4 (from xs, length 4)"):
        lib.listed([x] * 4, w, [])
    with refuses(
        "n % 2 == 0 fails at index 1: n % 2 is 1, where n is 3 (from xs[1], shape (3, 3))"
    ):
        lib.listed([x, ones(3, 3)], w, [])
    with refuses("n % 2 == 0 fails at index 0: n % 2 is 1, where n is 1 (from zs[0], shape (1,))"):
        lib.listed([x], w, [ones(1)])
    with pytest.raises(ValueError, match=r"size\(xs\) is 18 \(xs\[1\] has shape \(6, 3\)\)"):
        lib.listed([x, ones(6, 3)], w, [])
    with refuses("size(ys) != 0 fails at index 1: size(ys) is 0 (ys[1] has shape (0,))"):
        lib.listed([x, ones(0, 3)], w, [])


def test_parameters_may_be_called_where_size_and_stride(lib):
    lib.words(where=ones(2), stride=3, size=2)
    assert not accepts(lib.words, ones(2), 4, 2)

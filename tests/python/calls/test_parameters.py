"""Choices, lists of real numbers, complex numbers, and NumPy arrays in the place of numbers."""

import ast
import enum
import fractions
import inspect
import re

import ml_dtypes
import numpy as np
import pytest
import torch

from dlspan._cli.stubs import stubs
from support import kernels

X = np.float32([1.5, 2.5, 4])


@pytest.fixture
def lib():
    return kernels("parameters")


def echoed(lib, **given):
    ((name, _),) = given.items()
    return lib.echo(**given)[list(inspect.signature(lib.echo).parameters).index(name)]


@pytest.mark.parametrize(("edge", "mode"), [("reflect",) * 2, ("wrap",) * 2, ("zero", "constant")])
def test_choice_reaches_an_enum(lib, edge, mode):
    assert lib.shift(X, edge).tolist() == np.pad(X, (1, 0), mode)[:-1].tolist()


def test_choice_has_its_default(lib):
    assert lib.shift(X).tolist() == lib.shift(X, edge="reflect").tolist()
    assert str(inspect.signature(lib.round_to)) == "(x, way=None, *, y=None, like=None)"
    assert inspect.signature(lib.shift).parameters["edge"].default == "reflect"


def test_choice_reaches_a_string_or_an_optional(lib):
    rounded = [lib.round_to(X, way).tolist() for way in ("up", "down", None)]
    assert rounded == [[2, 3, 4], [1, 2, 4], X.tolist()]
    assert lib.chosen("←") == (False, "a b", False)
    assert lib.chosen("it's", "", "reflect") == (True, "", True)


def test_any_kind_of_string_is_a_choice(lib):
    edges = enum.StrEnum("Edge", ["wrap"])
    assert lib.shift(X, edges.wrap)[0] == lib.shift(X, np.str_("wrap"))[0] == 4


@pytest.mark.parametrize(
    ("given", "error", "got"),
    [
        ("Wrap", ValueError, "'Wrap'"),
        ("wra", ValueError, "'wra'"),
        ("", ValueError, "''"),
        (1, TypeError, "int"),
        (b"wrap", TypeError, "bytes"),
        (None, TypeError, "NoneType"),
    ],
)
def test_what_is_no_choice_is_refused_with_the_choices(lib, given, error, got):
    message = f"shift(): edge: expected 'reflect', 'wrap' or 'zero', got {got}"
    with pytest.raises(error, match=f"^{re.escape(message)}$"):
        lib.shift(X, given)
    if given is not None:
        with pytest.raises(error, match="way: expected 'up' or 'down'"):
            lib.round_to(X, given)


def test_stubs_spell_choices_lists_and_complex_numbers(lib):
    text = stubs(lib)
    compile(text, "parameters.pyi", "exec")
    assert 'edge: _typing.Literal["reflect", "wrap", "zero"] = ...,' in text
    assert 'way: _typing.Literal["up", "down"] | None = ...,' in text
    assert """side: _typing.Literal["←", "it's"],""" in text
    assert "weights: _abc.Sequence[_typing.SupportsFloat] | _HasArrayInterface = ...," in text
    assert "number: complex | _typing.SupportsComplex | _typing.SupportsFloat = ...," in text
    assert "-> tuple[int, float, bool, complex, list[int], list[float]]:" in text


def test_stubs_keep_text_as_it_is(lib):
    (stub,) = (
        n for n in ast.parse(stubs(lib)).body if getattr(n, "name", "") == "_odd_text_kernel"
    )
    texts = {each.value for each in ast.walk(stub) if isinstance(each, ast.Constant)}
    assert texts > {"a\u2028b", "\x85\U0001f600", " _builtins.int"}
    assert any('One\u2028line\f"""' in each for each in texts - {..., None})


@pytest.mark.parametrize(
    "given", [[0.5, 2], (np.float32(0.5), fractions.Fraction(2)), range(2), []]
)
def test_list_of_real_numbers_goes_in_and_comes_back(lib, given):
    result = echoed(lib, reals=given)
    assert result == [float(each) for each in given]
    assert all(type(each) is float for each in result)


def test_list_of_real_numbers_has_a_default_and_a_length(lib):
    assert lib.weigh(X).tolist() == (X * [0.5, -10, 3]).tolist()
    assert inspect.signature(lib.weigh).parameters["weights"].default == (0.5, -10, 3)
    with pytest.raises(
        ValueError, match=r"x has shape \(3,\), but n is 2 \(from weights, length 2"
    ):
        lib.weigh(X, [1, 2])


def test_list_has_the_item_type_of_its_overload(lib):
    assert lib.polynomial(X, [0.5, 0, 1]).tolist() == np.polyval([0.5, 0, 1], X).tolist()
    assert lib.polynomial(X).tolist() == [4, 6, 9]
    assert lib.polynomial(np.int32([1, 2])).tolist() == [3, 5]
    with pytest.raises(TypeError, match="coefficients: item 0: expected an int, got float"):
        lib.polynomial(np.int32([1, 2]), [0.5])


@pytest.mark.parametrize(
    "given", [1 - 2j, 3, 2**70, 0.5, np.complex64(1j), np.float32(2), fractions.Fraction(1, 2)]
)
def test_any_number_stands_for_a_complex_one(lib, given):
    result = echoed(lib, number=given)
    assert (type(result), result) == (complex, complex(given))


@pytest.mark.parametrize(
    ("name", "base"), [("integer", np.int8), ("real", np.float32), ("number", np.complex64)]
)
def test_numpy_scalar_with_dlpack_is_still_a_number(lib, name, base):
    """Every one has it from NumPy 2.6 on."""
    scalar = type("Scalar", (base,), {"__dlpack__": np.array(3, base).__dlpack__})
    assert echoed(lib, **{name: scalar(3)}) == 3


def test_complex_number_has_a_default_and_an_overload(lib):
    z = X.astype("complex64")
    assert lib.echo()[3] == inspect.signature(lib.echo).parameters["number"].default == 1 + 2j
    assert lib.turn(z).tolist() == (z * (0.5 - 1j)).tolist()
    assert lib.scale(z).tolist() == lib.scale(X).tolist() == (2 * X).tolist()
    assert lib.total(lib.scale(z, 1j)) == 8j
    with pytest.raises(TypeError, match="factor: expected a float, got complex"):
        lib.scale(X, 1j)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("integer", np.array(-3, "int8")),
        ("integer", np.array(7, ">u8")),
        ("real", np.array(3)),
        ("real", np.array(0.5, ml_dtypes.bfloat16)),
        ("real", np.array(0.5, np.longdouble)),
        ("flag", np.array(True)),
        ("number", np.array(1j, "complex64")),
        ("number", np.array(2.0)),
        ("integers", np.arange(6)[::-2]),
        ("integers", np.array([])),
        ("reals", np.arange(3)),
        ("reals", np.array([0.5, 2], ml_dtypes.bfloat16)),
        ("reals", np.float32([0.5, 2]).view(np.memmap)),
    ],
    ids=repr,
)
def test_numpy_array_stands_for_a_number_or_a_list(lib, name, given):
    assert echoed(lib, **{name: given}) == given.tolist()


def test_numpy_array_stands_for_a_number_in_a_list(lib):
    assert echoed(lib, integers=[1, np.array(2)]) == [1, 2]
    assert echoed(lib, reals=(np.array(0.5, "float16"), 3)) == [0.5, 3]


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("integer", np.array([3]), "an int, got numpy.ndarray of rank 1"),
        ("integer", np.array(3.0), "an int, got float"),
        ("integer", np.array(True), "an int, got bool"),
        ("integer", np.array(3, "datetime64[ns]"), "an int, got numpy.datetime64"),
        ("integer", torch.tensor(3), "an int, got Tensor"),
        ("real", np.array(1j), "a float, got complex"),
        ("real", np.array("1"), "a float, got numpy.str_"),
        ("real", np.ma.array(1.0, mask=True), "a float, got MaskedConstant"),
        ("flag", np.array(1), "a bool, got int"),
        ("number", True, "a complex, got bool"),
        ("number", "1j", "a complex, got str"),
        ("number", np.array([1j]), "a complex, got numpy.ndarray of rank 1"),
        ("number", torch.tensor(1j), "a complex, got Tensor"),
        ("integers", np.array(3), "a list or a tuple of ints, got numpy.ndarray of rank 0"),
        (
            "integers",
            np.ones((1, 1), int),
            "a list or a tuple of ints, got numpy.ndarray of rank 2",
        ),
        ("reals", 1.0, "a list or a tuple of floats, got float"),
        ("reals", torch.ones(2), "a list or a tuple of floats, got Tensor"),
    ],
)
def test_value_of_another_kind_or_rank_is_refused(lib, name, given, message):
    with pytest.raises(TypeError, match=re.escape(f"echo(): {name}: expected {message}")):
        lib.echo(**{name: given})


@pytest.mark.parametrize(
    ("name", "given", "index", "message"),
    [
        ("integers", np.array([1], "timedelta64[ns]"), 0, "an int, got numpy.timedelta64"),
        ("integers", np.ma.array([1, 2], mask=[0, 1]), 1, "an int, got MaskedConstant"),
        ("reals", [1, True], 1, "a float, got bool"),
        ("reals", [np.ones(1)], 0, "a float, got numpy.ndarray of rank 1"),
        ("reals", [1, 2, 1j], 2, "a float, got complex"),
    ],
)
def test_item_of_another_kind_is_refused_by_its_index(lib, name, given, index, message):
    with pytest.raises(TypeError, match=re.escape(f"{name}: item {index}: expected {message}")):
        lib.echo(**{name: given})


def test_array_is_held_to_the_range_and_the_length_of_a_list(lib):
    with pytest.raises(OverflowError, match="integers: item 1: 40000 does not fit in int16"):
        lib.echo(integers=np.array([1, 40000]))
    with pytest.raises(ValueError, match="reals: a list has at most"):
        lib.echo(reals=np.broadcast_to(1.0, 2**40))

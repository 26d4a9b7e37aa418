"""Enums that bind by name, adopted matrices, and messages that point at their cause."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import dlspan.torch
from support import kernels


@pytest.fixture
def lib():
    return kernels("records")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("by_name", {"exact": 1, "fast": 0, None: -1}),
        ("by_symbol", {"~": 0, "=": 1}),
        ("prefixed", {"min": 1, "max": 0}),
        ("camel", {"zero": 1, "fill_edge": 0}),
        ("by_style", {"bit": 1 << 14, "very-high": 500, "lowest": -7, "thousands": 12000}),
        ("ended", {"high": 1, "low": 0}),
        ("listed", {"fast": 0, "exact": 5001, "usual": 0, "huge": -123456789012}),
        ("renamed", {"ip": 7, "l2": 0, "+": 1, "Cosine": 2, "euclidean": 0}),
        ("unnamed", {"far": 70001, "near": 0}),
        ("counted", {"edge": 1, "zero": 0}),
        ("dotted", {"v2.0": 1, "v1.0": 0}),
        ("in_template", {"left": 200, "right2": 3}),
    ],
)
def test_choice_is_the_enumerator_of_its_name(lib, name, values):
    assert {choice: lib[name](choice) for choice in values} == values


@pytest.mark.parametrize(
    "enumerators",
    [
        "fast, other, exact = 5001",
        "fast, other, exact = fast",
        "slow, other, fast = other, exact = slow",
        "quick, precise",
    ],
    ids=["far", "alias", "only aliases", "other names"],
)
def test_a_name_that_is_not_found_never_goes_by_its_place(enumerators):
    source = f"""
        #include <dlspan/dlspan.hpp>
        enum class Mode {{ {enumerators} }};
        DLSPAN_EXPORT_AS("f", "mode in ('exact', 'fast')", [](Mode) {{}});
    """
    with pytest.raises(dlspan.LoadError, match=r"no enumerator was found for 'exact'.*DLSPAN_ENUM"):
        dlspan.compile(source)


def test_choice_goes_by_name_as_a_default_and_when_traced(lib):
    assert lib.by_name() == 1
    assert jax.jit(lambda x: lib.traced(x, "exact"))(jnp.zeros(())) == 1
    assert dlspan.torch.register(copy.copy(lib.traced))(torch.zeros(()), "exact") == 1


def test_only_a_row_major_matrix_is_adopted(lib):
    assert lib.matrix(True).tolist() == np.arange(6).reshape(2, 3).tolist()
    with pytest.raises(ValueError, match="not row-major"):
        lib.matrix(False)


def test_no_overload_blames_the_argument():
    with pytest.raises(TypeError, match=r"\nThe nearest needs b to be float32$"):
        kernels("converting").product_backward(*[np.ones(2, each) for each in "ffd"])


def test_copy_of_a_packed_field_passes_as_advised():
    x, twice = np.ones(3, [("flag", "u1"), ("a", "f8")]), kernels("converting").as_given
    with pytest.raises(BufferError, match="use a copy"):
        twice(x["a"])
    assert twice(x["a"].copy()).tolist() == [2, 2, 2]

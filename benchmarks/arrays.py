"""The arguments that topics share. Each framework's tensor wraps a NumPy array that checks read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .case import Call
from .libraries import extension

Array = NDArray[Any]
Wrap = Callable[[Array], Any]
Make = Callable[..., Array]
Check = Callable[[Call], None]

#: Few enough elements that a call's time is its overhead.
SMALL = 4

_random = np.random.default_rng(0)


def floats(*shape: int) -> Array:
    return _random.random(shape, np.float32)


def as_numpy(array: Array) -> Array:
    return array


def as_torch(array: Array) -> torch.Tensor:
    return torch.from_numpy(array)


def as_foreign(array: Array) -> Any:
    """A tensor that only its exchange table can read."""
    return extension("c_foreign").from_capsule(array.__dlpack__(max_version=(1, 0)))


def addition(wrap: Wrap, *shape: int, make: Make = floats) -> tuple[list[Any], Check]:
    """The arguments `a, b, out`, and a check that a call with them stores the sum."""
    a, b, out = make(*shape), make(*shape), make(*shape)

    def check(call: Call) -> None:
        out.fill(np.nan)
        call()
        np.testing.assert_array_equal(out, a + b)

    return [wrap(a), wrap(b), wrap(out)], check


def packed_heads(wrap: Wrap, make: Make = floats) -> tuple[list[Any], Check]:
    """`q, k, v` as slices of one projection, and a check that a call rotates their last elements.

    The sizes are those of a language model with grouped queries, on a batch of 64 tokens.
    """
    tokens, heads, size = 64, [32, 8, 8], 128
    packed = make(tokens, sum(heads), size)
    last_heads = np.cumsum(heads) - 1

    def check(call: Call) -> None:
        expected = packed.copy()
        expected[-1, last_heads, -1] = np.roll(packed[-1, last_heads, -1], -1)
        call()
        np.testing.assert_array_equal(packed, expected)

    return list(wrap(packed).split(heads, dim=1)), check

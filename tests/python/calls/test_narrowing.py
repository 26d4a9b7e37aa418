"""`convert("same_kind")`, in every mode."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from support import compiled, enable_x64, kernels

INTEGERS = [np.dtype(code) for code in "bBhHiIlL"]


@pytest.fixture
def lib():
    return kernels("converting")


def jitted(kernel, x):
    with enable_x64(True):
        return jax.jit(kernel)(jnp.asarray(x))


MODES = {
    "direct": lambda kernel, x: kernel(x),
    "strided": lambda kernel, x: kernel(x.astype(x.dtype.newbyteorder()).repeat(2)[::2]),
    "torch": lambda kernel, x: kernel(torch.from_numpy(x)),
    "compiled": lambda kernel, x: compiled(lambda t: kernel(t))(torch.from_numpy(x)),
    "traced": lambda kernel, x: make_fx(lambda t: kernel(t))(0 * (t := torch.from_numpy(x)))(t),
    "mapped": lambda kernel, x: torch.vmap(kernel)(torch.from_numpy(x)),
    "jitted": jitted,
    "jax mapped": lambda kernel, x: jitted(jax.vmap(kernel), x),
    "list": lambda kernel, x: kernel(x.tolist()),
}


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_narrows_alike(lib, mode):
    def run(kernel, values):
        return np.asarray(MODES[mode](kernel, np.array(values)))

    reals = [0.1, -2.5, 1 / 3]
    np.testing.assert_array_equal(run(lib.as_float32, reals), np.float32(reals), strict=True)
    np.testing.assert_array_equal(
        run(lib.as_int8, [-128, 0, 127]), np.int8([-128, 0, 127]), strict=True
    )
    error = (
        (jax.errors.JaxRuntimeError, ValueError)
        if mode in ("jitted", "jax mapped")
        else OverflowError
    )
    with pytest.raises(error, match=r"as_int8\(\): x.* does not fit in int8"):
        run(lib.as_int8, [1, 128, 2])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("name", ["int8", "uint64", "float16"])
def test_an_integer_is_taken_exactly_if_it_is_in_range(lib, name, dtype):
    least, greatest = {"int8": (-128, 127), "uint64": (0, 2**64 - 1), "float16": (-65519, 65519)}[
        name
    ]
    own = np.iinfo(dtype)
    for value in {least - 1, least, greatest, greatest + 1, own.min, own.max}:
        if not own.min <= value <= own.max:
            continue
        x = np.array([1, value, 1], dtype)
        if least <= value <= greatest:
            np.testing.assert_array_equal(lib[f"as_{name}"](x), x.astype(name), strict=True)
        else:
            with pytest.raises(OverflowError, match=f"holds {value}, which does not fit in {name}"):
                lib[f"as_{name}"](x)
    assert lib[f"as_{name}"](np.zeros((0, 2), dtype)).shape == (0, 2)


def test_small_integers_are_checked_too(lib):
    with pytest.raises(OverflowError, match="holds -3"):
        lib.as_uint64(np.array([2, -3], ml_dtypes.int4))


def test_float_is_rounded_as_in_numpy(lib):
    x = np.array([1 + 2**-11 + 2**-40, 1e300, np.nan])
    with np.errstate(over="ignore"):
        expected = x.astype("float16")
    np.testing.assert_array_equal(lib.as_float16(x), expected)
    np.testing.assert_array_equal(jitted(lib.as_float16, x), expected)


def test_gradient_has_the_dtype_of_the_input(lib):
    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    lib.as_float32(x).sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 2))


def test_kind_never_narrows(lib):
    for kernel, x in (lib.as_int8, np.ones(2)), (lib.as_float32, np.ones(2, complex)):
        with pytest.raises(TypeError, match=r"not cast within its kind .* cast it yourself$"):
            kernel(x)
    with pytest.raises(TypeError, match=r'convert\("same_kind"\)'):
        lib.twice32(np.ones(2))


@pytest.mark.parametrize(
    ("given", "taken"), [("f8", "f4"), ("i8", "i4"), ("u4", "i4"), ("u1", "i4"), ("f2", "f2")]
)
def test_overload_that_loses_least_is_chosen(lib, given, taken):
    assert lib.as_nearest(np.ones(2, given)).dtype == taken

"""Results for any library of the array API standard, and a library's own `like=`."""

import array
import copy
import pickle
import types
import weakref

import array_api_strict as xp
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xarray as xr

import dlspan
from support import OLD_NUMPY, ROOT, STRICT, compiled, kernels, run_python

View = dlspan.StridedMemoryView
Strict = type(xp.zeros(1))
# With NumPy 1, array-api-strict cannot move an array to another device.
OTHER_DEVICE = xp.Device("CPU_DEVICE" if OLD_NUMPY else "device1")


def load(like=None):
    return dlspan.load(kernels("converting"), like=like)


def buffer():
    return array.array("d", [1, 2, 3])


def strict(**options):
    return xp.asarray([1.0, 2.0, 3.0], **options)


@pytest.mark.parametrize("device", [strict().device, OTHER_DEVICE], ids=repr)
def test_like_takes_an_array_and_its_device(device):
    like = strict(device=device)
    lib = load()
    for result, factor in (
        (lib.as_given(buffer(), like=like), 2),
        (lib.returned(like, like=like), 1),
    ):
        assert (type(result), result.device) == (Strict, device)
        assert xp.all(result == factor * like)


def test_a_view_shares_its_memory_with_such_a_library():
    x = np.arange(3.0)
    shared = dlspan.view(x).to(strict())
    x[1] = 5
    assert (type(shared), float(shared[1])) == (Strict, 5)


def test_an_older_standard_gets_no_keywords():
    with xp.ArrayAPIStrictFlags(api_version="2022.12"):
        result = load().ones(2, like=strict(device=OTHER_DEVICE))
    assert (type(result), result.device) == (Strict, OTHER_DEVICE)


class Minimal:
    """Each instance has a namespace of its own."""

    device = "elsewhere"

    def __init__(self, from_dlpack):
        self.namespace = types.SimpleNamespace(
            from_dlpack=from_dlpack, __array_api_version__="2024.12"
        )

    def __array_namespace__(self):
        return self.namespace

    def __dlpack_device__(self):
        return 2, 0


def test_a_host_result_does_not_move_to_the_device_of_like():
    like = Minimal(lambda x, **keywords: (np.from_dlpack(x).tolist(), keywords))
    assert load().ones(2, like=like) == ([1, 1], {"copy": False})


def test_a_librarys_refusal_names_the_kernel():
    def refuse(x, copy):
        raise ValueError("no such dtype")

    with pytest.raises(BufferError, match=r"ones\(\): the result: .* cannot take .* no such dtype"):
        load().ones(2, like=Minimal(refuse))


@pytest.mark.parametrize(
    "like", [Strict, pd.Series([1.0]), object()], ids=["type", "pandas", "any"]
)
def test_what_has_no_namespace_is_refused(like):
    with pytest.raises(TypeError, match=r"ones\(\): like: cannot make .*__array_namespace__"):
        load().ones(2, like=like)
    with pytest.raises(TypeError, match="like: cannot make"):
        load(like)


def test_a_tracer_as_like_does_not_narrow_the_result():
    assert jax.jit(lambda x: x + load().ones(2, like=x))(jnp.ones(2)).tolist() == [2, 2]
    with pytest.raises(BufferError, match="JAX would narrow float64"):
        jax.jit(lambda x: load().as_given(buffer(), like=x))(jnp.ones(2))


def test_an_unknown_name_is_refused_at_load():
    with pytest.raises(ValueError, match="like: 'inputs' is no framework"):
        load("inputs")


def test_the_default_is_still_a_view():
    load("input")
    lib = load()
    assert {type(lib.as_given(strict())), type(lib.as_given(buffer())), type(lib.ones(1))} == {View}


def test_a_librarys_like_takes_the_place_of_a_view(framework):
    for like in framework.name, framework.array_type, framework.array(np.zeros(1)):
        lib = load(like)
        for result in lib.ones(2), lib.twice32(array.array("f", [0.5] * 2)), lib.twice32([0.5] * 2):
            assert isinstance(result, framework.array_type)
            assert np.asarray(result).tolist() == [1, 1]


def test_a_librarys_like_yields_to_the_inputs_and_to_the_call():
    lib = load("torch")
    assert type(lib.as_given(np.ones(2))) is np.ndarray
    assert type(lib.as_given(pd.Series([1.0]))) is np.ndarray
    assert type(lib.ones(1, like="numpy")) is np.ndarray
    assert type(lib.ones(1, like="dlspan")) is View
    assert type(lib.returned(strict())) is torch.Tensor


def test_input_means_the_inputs_own_library():
    lib = load("input")
    x = strict(device=OTHER_DEVICE)
    narrow = xp.astype(x, xp.float32)
    for result in lib.as_given(x), lib.product(buffer(), x), lib.returned(x), lib.twice(narrow):
        assert (type(result), result.device) == (Strict, OTHER_DEVICE)
    assert xp.all(lib.twice(narrow) == 2 * x)
    assert type(lib.as_given(torch.ones(2, dtype=torch.float64))) is torch.Tensor
    for each in pd.Series([1.0]), pl.Series([1.0]), xr.DataArray([1.0]), [1.0]:
        assert type(lib.twice(each)) is np.ndarray
    assert {type(lib.as_given(buffer())), type(lib.ones(1))} == {View}


def test_a_library_does_not_keep_the_array():
    for make in np.ones, xp.ones:
        like = make(3)
        alive = weakref.ref(like)
        lib = load(like)
        del like
        assert alive() is None
        assert type(lib.ones(1)) is type(make(1))


def test_compile_takes_like():
    lib = dlspan.compile(ROOT / "tests/kernels/converting.cpp", flags=STRICT, like="numpy")
    assert type(lib.ones(1)) is np.ndarray


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize(
    ("like", "expected"),
    [
        (None, View),
        ("input", Strict),
        ("torch", torch.Tensor),
        (np.ones(1), np.ndarray),
        (torch.Tensor, torch.Tensor),
        (strict(device=OTHER_DEVICE), Strict),
    ],
    ids=["none", "input", "name", "array", "type", "standard"],
)
def test_like_survives_copies_and_pickles(duplicate, like, expected):
    lib = load(like)
    for kernel in duplicate(lib).as_given, duplicate(lib.as_given):
        result = kernel(strict(device=OTHER_DEVICE))
        assert type(result) is expected
        assert expected is not Strict or result.device == OTHER_DEVICE


def test_a_pickle_holds_no_private_name_of_jaxs():
    for like in jax.Array, jnp.ones(1):
        stored = pickle.dumps(load(like))
        assert isinstance(pickle.loads(stored).ones(1), jax.Array)
        assert load(like).__reduce__()[1][0]["like"] == "jax"


def test_another_process_imports_the_namespace(tmp_path):
    (tmp_path / "stored").write_bytes(pickle.dumps(load(strict()).ones))
    script = f"""
        import pathlib, pickle
        ones = pickle.loads(pathlib.Path({str(tmp_path / "stored")!r}).read_bytes())
        print(ones(2).__array_namespace__().__name__)
    """
    assert run_python(script) == "array_api_strict\n"


def test_a_kernel_with_no_input_compiles_if_its_library_likes_torch():
    ones = load("torch").ones
    assert compiled(lambda x: x + ones(2))(torch.ones(2)).tolist() == [2, 2]

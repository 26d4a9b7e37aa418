"""`ctx.warn`, lists of strings, and paths."""

import os
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import dlspan
from support import OLD_JAX, compiled, enable_x64, kernels

X = np.array([1.0, -2, 3, -2])


@pytest.fixture
def lib():
    return dlspan.load(kernels("callbacks"))


def recorded(function):
    def run(x):
        return function(x.requires_grad_()).detach()

    return lambda x: run(torch.tensor(x))


def jitted(function):
    if OLD_JAX:
        pytest.skip("the adapter needs JAX 0.10")

    def run(x):
        with enable_x64(True):
            return np.asarray(jax.jit(function)(x))

    return run


MODES = {
    "direct": lambda function: function,
    "recorded": recorded,
    "compiled": lambda function: lambda x: compiled(function)(torch.tensor(x)),
    "jitted": jitted,
}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@modes
def test_a_warning_reaches_the_caller_once(lib, mode):
    with pytest.warns(RuntimeWarning) as caught:
        y = mode(lambda x: lib.warn_each(x))(X)
    np.testing.assert_array_equal(y, X)
    assert [str(w.message) for w in caught if w.category is RuntimeWarning] == [
        "warn_each(): got -2"
    ]


@pytest.mark.parametrize("x", [X, torch.tensor(X, requires_grad=True)], ids=["direct", "recorded"])
def test_a_warning_points_at_the_call(lib, x):
    def call():
        lib.warn_each(x)

    with pytest.warns(RuntimeWarning) as caught:
        call()
    assert (caught[0].filename, caught[0].lineno) == (__file__, call.__code__.co_firstlineno + 1)


def test_a_warning_may_be_an_error_but_hides_no_failure(lib):
    with warnings.catch_warnings(action="error"):
        with pytest.raises(RuntimeWarning, match="got -2"):
            lib.warn_each(X)
        with pytest.raises(ValueError, match="check failed"):
            lib.warn_each(X, fails=True)
    with pytest.warns(RuntimeWarning, match="got -2"), pytest.raises(ValueError, match="check"):
        lib.warn_each(X, fails=True)


def test_a_call_gives_a_bounded_number_of_warnings(lib):
    with pytest.warns(RuntimeWarning) as caught:
        lib.warn_each(-np.arange(1000.0))
    assert len(caught) == 101
    assert str(caught[-1].message) == "warn_each(): further warnings are left out"


def test_lists_of_strings_go_both_ways(lib):
    names = ["a", "", "é\0b", "x" * 100]
    assert lib.reverse(names) == lib.reverse(tuple(names)) == names[::-1]
    assert lib.reverse() == lib.reverse([]) == []


@modes
def test_strings_and_paths_work_in_every_mode(lib, mode):
    names, last = ["", "seven 7", "eight 88", "é"], Path("a/b")
    if torch.__version__ < "2.16":
        str(last)  # Its Dynamo can read a path's text, but not make it.
    y = mode(lambda x: lib.measure(x, names, last))(X)
    np.testing.assert_array_equal(y, X * [3, 10, 11, 5])


@pytest.mark.skipif(torch.__version__ < "2.16", reason="a new path breaks its graph")
def test_a_compiled_call_sees_each_new_path(lib):
    function, x = compiled(lambda x, last: lib.measure(x, [""] * 4, last)), torch.tensor(X)
    assert [function(x, Path(each))[1] / x[1] for each in ("a/b", "a/bcd")] == [3, 5]


def test_a_compiled_call_takes_a_path_that_is_made_in_it(lib):
    x = torch.tensor(X)
    function = torch.compile(lambda root: lib.measure(x, [""] * 4, root / "b"), backend="eager")
    assert [function(Path(each))[1] / x[1] for each in ("a", "abc")] == [3, 5]


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ("abcd", TypeError, "names: expected a list or a tuple of str, got str"),
        (["a", "b", "c", b"d"], TypeError, "names: item 3: expected a str, got bytes"),
        (["a"], ValueError, "names"),
    ],
)
def test_a_wrong_list_is_refused(lib, names, error, message):
    with pytest.raises(error, match=message):
        lib.measure(X, names)


def test_a_path_is_the_bytes_that_the_system_knows(lib):
    assert bytes(lib.bytes_of(Path(os.fsdecode(b"a/\xff")))) == b"a/\xff"
    assert lib.reverse([Path("a"), "b"]) == ["b", "a"]

"""Kernels that take a Python callable or another kernel."""

import functools
import gc
import itertools
import signal
import sys
import threading
import time
import traceback
import weakref

import jax
import numpy as np
import pytest
import torch

import dlspan
from dlspan._cli.stubs import stubs
from support import FRAMEWORKS, OLD_JAX, enable_x64, kernels

X = np.arange(12.0)
MEMORY = {"stack": 0, "vector": 1, "context": 2}


@pytest.fixture(params=[True, False], ids=["released", "kept"])
def lib(request):
    library = dlspan.load(kernels("callbacks"))
    for each in vars(library).values():
        if isinstance(each, dlspan.Kernel):
            each.release_gil = request.param
    return library


@pytest.fixture
def threads():
    before = dlspan.get_num_threads()
    dlspan.set_num_threads(3)
    yield
    dlspan.set_num_threads(before)


def address(x):
    return dlspan.view(x).ptr


def test_numbers_go_both_ways(lib):
    np.testing.assert_array_equal(lib.map(X, np.sqrt), np.sqrt(X))
    np.testing.assert_array_equal(lib.map(X, f=int), X)
    assert lib.mixed(lambda *args: args == (True, 2**64 - 1, 0.5, 1 + 2j) and 3j) == 3j
    assert lib.mixed(lambda *_: 2) == 2
    assert lib.narrow(lambda: np.int64(-128)) == -128


def test_a_callback_may_be_optional(lib):
    assert lib.count_if(10) == lib.count_if(10, None) == 10
    assert lib.count_if(10, {1, 2, 11}.__contains__) == 2
    assert lib.count_if(10, (X > 5).__getitem__) == 4


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda k: k.map(X, 1), TypeError, r"map\(\): f: .* \(float64\) -> float64, got int"),
        (lambda k: k.map(X, None), TypeError, "f: expected a callable .* got NoneType"),
        (lambda k: k.map(X, str), TypeError, r"map\(\): f: the result: expected a float, got str"),
        (lambda k: k.map(X, lambda _: torch.ones(2)), TypeError, "got Tensor of rank 1"),
        (lambda k: k.count_if(1, abs), TypeError, "keep: the result: expected a bool, got int"),
        (lambda k: k.narrow(lambda: 128), OverflowError, "128 does not fit in int8"),
        (lambda k: k.map(X, k.is_odd), TypeError, r"got the kernel is_odd\(int8\) -> bool"),
        (lambda k: k.visit(0, k.negate), TypeError, r"got the kernel negate\(writable float64"),
        (lambda k: k.map(-X, k.power), ValueError, r"map\(\): power\(\): .*x >= 0"),
        (lambda k: k.count_if(200, k.is_odd), OverflowError, "i: 128 does not fit in int8"),
        (lambda k: k.map_rows(X[None], k.first_and_last), ValueError, "first_and_last.*12"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(lib, call, error, message):
    with pytest.raises(error, match=message):
        call(lib)


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt(), StopIteration(1)])
def test_an_exception_unwinds_the_kernel_and_arrives_as_itself(lib, error):
    def fail(_):
        raise error

    before, args = lib.unwound(), error.args
    with pytest.raises(type(error)) as caught:
        lib.map(X, fail)
    assert caught.value is error
    assert error.args == args
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    assert lib.unwound() == before + 1


def test_a_signal_ends_a_call_whose_callback_is_a_builtin(lib):
    def interrupt(*_):
        raise TimeoutError

    before, counter = signal.signal(signal.SIGALRM, interrupt), itertools.count()
    # The first callback starts the timer, so that it cannot go off before the call.
    steps = itertools.chain(map(signal.setitimer, [signal.ITIMER_REAL], [0.02]), counter)
    try:
        with pytest.raises(TimeoutError):
            lib.count_if(10**8, functools.partial(next, map(bool, steps)))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert next(counter) < 10**8


def test_a_kernel_cannot_swallow_an_exception(lib):
    seen = []
    with pytest.raises(ZeroDivisionError):
        lib.swallow(lambda x: seen.append(x) or 1 / x)
    assert seen == [0]


def test_a_parallel_loop_calls_back(lib, threads):
    idents, deadline = set(), time.monotonic() + 30

    def twice(x):
        idents.add(threading.get_ident())
        while lib.map.release_gil and len(idents) < 2 and time.monotonic() < deadline:
            time.sleep(0.001)
        return 2 * x

    np.testing.assert_array_equal(lib.map_in_parallel(X, twice), 2 * X)
    assert (len(idents) > 1) == lib.map.release_gil
    with pytest.raises(ZeroDivisionError):
        lib.map_in_parallel(X, lambda x: 1 / (x - 11))


def test_threads_do_not_share_an_array(lib, threads):
    x = np.arange(200.0).reshape(50, 4)
    y = lib.map_rows(x, lambda row: time.sleep(1e-4) or row.sum(), parallel=True)
    np.testing.assert_array_equal(y, x.sum(1))


def test_a_thread_of_the_kernel_needs_the_gil_to_be_free_only_for_python(lib):
    assert lib.on_own_thread(lib.power) == 4
    if lib.on_own_thread.release_gil:
        assert lib.on_own_thread(lambda x: x + 1) == 3
    else:
        with pytest.raises(RuntimeError, match="f was called on a thread of the kernel's own"):
            lib.on_own_thread(abs)


def test_a_kernel_serves_as_a_callback(lib, threads):
    np.testing.assert_array_equal(lib.map_in_parallel(X[:7], lib.power), X[:7] ** 2)
    assert lib.count_if(10, lib.is_odd) == 5
    x = X.reshape(4, 3).T
    np.testing.assert_array_equal(lib.map_rows(x, lib.first_and_last), x[:, 0] + x[:, 3])
    np.testing.assert_array_equal(lib.map_rows(x, lib.first_packed), x[:, 0])
    np.testing.assert_array_equal(lib.update_output(X, lib.negate), -X)
    with pytest.warns(RuntimeWarning, match=r"map\(\): power\(\): seven"):
        lib.map(X, lib.power)


def test_a_callback_may_call_the_same_kernel(lib):
    x = X.reshape(3, 4)
    y = lib.map_rows(x, lambda row: lib.map_rows(x, lambda other: row @ other).sum())
    np.testing.assert_array_equal(y, (x @ x.T).sum(1))
    with pytest.raises(RecursionError):
        lib.map(X, again := lambda _: lib.map(X, again))


def test_a_callback_that_the_kernel_keeps_refuses_and_holds_nothing(lib):
    def callback(x):
        return x + 1

    assert lib.keep(callback) == 2
    reference = weakref.ref(callback)
    del callback
    assert reference() is None
    with pytest.raises(RuntimeError, match="kept past the call"):
        lib.call_kept()


def test_a_span_of_an_argument_is_the_frameworks_array_with_no_copy(lib, framework):
    with enable_x64(True):
        x = framework.array(np.arange(24.0).reshape(3, 8))
        rows = []
        y = lib.map_rows(x, lambda row: rows.append(row) or row.sum())
        assert all(isinstance(each, framework.array_type) for each in rows)
        assert [address(each) for each in rows] == [address(x) + 64 * i for i in range(3)]
        del x
        gc.collect()
        np.testing.assert_array_equal(np.stack(rows), np.arange(24).reshape(3, 8))
        np.testing.assert_array_equal(y, np.stack(rows).sum(1))


def test_a_kept_array_holds_the_argument_and_no_longer(lib):
    x, rows = np.ones((2, 4)), []
    reference = weakref.ref(x)
    lib.map_rows(x, lambda row: rows.append(row[1:]) or 0)
    del x
    assert reference() is not None
    rows.clear()
    assert reference() is None


def test_what_a_framework_cannot_share_is_copied(lib):
    frozen = np.broadcast_to(X.copy(), (2, 12))
    y = lib.map_rows(frozen, lambda row: row.add_(1).sum(), like="torch")
    assert y.tolist() == [78, 78]
    np.testing.assert_array_equal(frozen[0], X)
    y = lib.map_rows(X.reshape(3, 4)[:, ::-1], lambda row: row[0], like="torch")
    assert y.tolist() == [3, 7, 11]


KEEPERS = {
    "itself": (lambda x: x, np.asarray),
    "slice": (lambda x: x[:], np.asarray),
    "buffer": (lambda x: memoryview(np.asarray(x)), np.asarray),
    "capsule": (dlspan.view, lambda x: x.to("numpy")),
}


@pytest.mark.parametrize("memory", MEMORY.values(), ids=MEMORY)
@pytest.mark.parametrize(("keep", "read"), KEEPERS.values(), ids=KEEPERS)
def test_a_kept_array_keeps_its_values(lib, mutable_framework, memory, keep, read):
    kept = []
    total = lib.visit(
        memory, lambda x: kept.append(keep(x)) or x.sum(), like=mutable_framework.name
    )
    lib.visit(memory, lambda _: 0)
    assert total == 30
    np.testing.assert_array_equal([read(x) for x in kept], np.add.outer(range(3), range(4)))


@pytest.mark.parametrize("memory", MEMORY.values(), ids=MEMORY)
def test_an_array_in_a_traceback_keeps_its_values(lib, memory):
    with pytest.raises(IndexError) as caught:
        lib.visit(memory, lambda x: x[9], like="numpy")
    lib.visit(memory, lambda _: 0)
    assert caught.traceback[-1].locals["x"].tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: None,
        lambda x: setattr(x, "shape", (2, 2)),
        lambda x: setattr(x, "dtype", np.dtype("int64")),
        lambda x: x.__setstate__(np.zeros(4).__reduce__()[2]),
        weakref.ref,
    ],
)
def test_each_call_gets_a_sound_array_whatever_became_of_the_last(lib, spoil):
    seen, spoils = [], []

    def look(x):
        assert not any(each and each() is x for each in spoils)
        seen.append((x.dtype, x.flags.writeable, x.tolist()))
        spoils.append(spoil(x))
        return 0

    lib.visit(MEMORY["vector"], look, like="numpy")
    lib.map_rows(np.add.outer(range(3), np.arange(4.0)), look)
    assert seen == [(np.float64, False, [*range(i, i + 4)]) for i in range(3)] * 2


def test_writes_reach_the_kernel(lib, framework):
    seen = []

    def double(x):
        seen.append(x)
        x *= 2

    # JAX's arrays cannot be written, so NumPy's stand in.
    expected = FRAMEWORKS["numpy" if framework.name == "jax" else framework.name].array_type
    with enable_x64(True):
        stack = lib.update_stack(double, like=framework.name)
        output = lib.update_output(framework.array(X), double)
        made = lib.update_allocated(
            lambda x: double(x.__setitem__(..., 1) or x), like=framework.name
        )
        assert stack.tolist() == [0, -1, 4, -1, 8, -1, 12, -1]
        assert (output.tolist(), made.tolist()) == ([*2 * X], [2] * 4)
    assert all(isinstance(each, expected) for each in seen)
    shares = [address(seen[2]) == address(output), address(seen[3]) == address(made)]
    assert shares == [framework.name != "jax"] * 2


def test_the_kernel_sees_only_0_and_1_in_a_bool(lib):
    assert lib.byte_of_bool(lambda x: x.view("uint8").fill(255), like="numpy") == 1


def test_a_callback_cannot_free_an_argument(lib):
    x = torch.ones(1 << 16, dtype=torch.float64)
    assert lib.sum_after(x, lambda: x.set_(torch.zeros(1, dtype=x.dtype))) == 1 << 16
    y = np.ones(1 << 16)
    with pytest.raises(ValueError, match="cannot resize"):
        lib.sum_after(y, lambda: y.resize(1, refcheck=False))


def test_no_reference_is_left_behind(lib):
    x, result = X.reshape(3, 4).copy(), float("1.5")

    def callback(_):
        return result

    before = [*map(sys.getrefcount, (x, callback, result))]
    lib.map_rows(x, callback)
    assert [*map(sys.getrefcount, (x, callback, result))] == before


def test_frameworks_that_record_or_trace_refuse_by_name(lib):
    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    with pytest.raises(RuntimeError, match="callback"):
        lib.map(x, abs).sum().backward()
    with pytest.raises(TypeError, match="map cannot be registered: it takes a callback"):
        dlspan.torch.register(lib.map)
    with pytest.raises(BufferError, match="takes a callback"):
        torch.func.vmap(lambda row: lib.map(row, abs))(x.detach()[None])
    if not OLD_JAX:
        with pytest.raises(TypeError, match=r"map\(\) cannot take a traced .* takes a callback"):
            jax.jit(lambda x: lib.map(x, abs))(np.ones(3))


def test_torch_compile_leaves_the_call_out_of_its_graph():
    kernel, x = kernels("callbacks").map, torch.arange(3.0, dtype=torch.float64)
    function = torch.compile(lambda x: kernel(x + 1, lambda a: a * a) + 1, backend="eager")
    assert function(x).tolist() == [2, 5, 10]


def test_help_and_stubs_show_the_type():
    library = kernels("callbacks")
    assert "f: Callable[[float64[:]], float]" in library.map_rows.__doc__
    assert "f: Callable[[writable float64[:]], None]" in library.update_stack.__doc__
    assert "keep: _abc.Callable[[int], bool] | None = ..." in stubs(library)

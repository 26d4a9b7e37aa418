"""Python callbacks under PyTorch's autograd and its other modes."""

import contextlib
import functools
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import dlspan
from support import kernels

X = np.arange(12.0)
MEMORY = {"stack": 0, "context": 2}
STALE = "modified by an inplace operation"
COUNTS = {
    "argument": lambda lib, f: lib.count_in(torch.ones(4, dtype=torch.float64), f),
    "scratch": lambda lib, f: lib.count_in_scratch(f, like="torch"),
    "context": lambda lib, f: lib.count_in_allocated(f, like="torch"),
}


@pytest.fixture
def lib():
    return kernels("callbacks")


@pytest.fixture
def on_threads():
    """A library whose loops call back on two threads."""
    library, before = dlspan.load(kernels("callbacks")), dlspan.get_num_threads()
    for name in "count_in_rows", "count_in_given_rows", "count_apart", "update_on_own_thread":
        getattr(library, name).release_gil = True
    dlspan.set_num_threads(2)
    yield library
    dlspan.set_num_threads(before)


@pytest.fixture
def weight():
    return torch.ones(4, dtype=torch.float64, requires_grad=True)


def test_a_result_that_autograd_records_is_refused(lib):
    weight = torch.tensor(2.0, requires_grad=True)
    with pytest.raises(ValueError, match=r"f: the result: autograd is recording .* x\.item\(\)"):
        lib.map(torch.from_numpy(X), lambda x: weight * x)
    with torch.no_grad():
        assert lib.map(X, lambda _: weight).tolist() == [2] * len(X)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_write_that_autograd_records_is_refused(lib):
    weight, x = torch.tensor(2.0, requires_grad=True), torch.from_numpy(X)
    refusal = r"f: argument 1: autograd has recorded a write .* x\.detach\(\)"
    with pytest.raises(ValueError, match=refusal):
        lib.update_output(x, lambda y: y.mul_(weight))
    with pytest.raises(ValueError, match=refusal):
        lib.update_stack(lambda y: y[1:].copy_(weight), like="torch")
    with forward_ad.dual_level(), pytest.raises(ValueError, match=refusal):
        lib.update_output(x, lambda y: y.mul_(forward_ad.make_dual(x, x)))
    with torch.no_grad():
        assert torch.equal(lib.update_output(x, lambda y: y.mul_(weight)), 2 * x)


def test_a_callback_may_take_a_gradient_step(lib):
    def step(y):
        (gradient,) = torch.autograd.grad((y.requires_grad_() ** 2).sum(), y)
        y.detach().sub_(gradient / 4)

    assert lib.update_output(torch.from_numpy(X), step).tolist() == (X / 2).tolist()


def test_a_graph_from_a_callback_is_right_or_raises(lib):
    weight, x = torch.ones(4, dtype=torch.float64, requires_grad=True), torch.tensor(X).view(3, 4)

    def graph_from(run):
        terms = []
        run(lambda row: terms.append(row @ weight) or 0)
        return sum(terms)

    def gradient(loss):
        return torch.autograd.grad(loss, weight, retain_graph=True)[0].tolist()

    of_copies = graph_from(lambda f: lib.visit(MEMORY["stack"], f, like="torch"))
    assert gradient(of_copies) == [3, 6, 9, 12]
    of_argument = graph_from(lambda f: lib.map_rows(x, f))
    assert gradient(of_argument) == x.sum(0).tolist()
    of_view = graph_from(lambda f: lib.map_rows(dlspan.view(x), f, like="torch"))
    assert gradient(of_view) == x.sum(0).tolist()
    of_output = graph_from(lambda f: lib.update_output(x[0], f))
    of_context = graph_from(lambda f: lib.visit(MEMORY["context"], f, like="torch"))
    z = x[0].clone()
    of_alias = graph_from(lambda f: lib.show_and_clear(z, f, y=z))
    x.mul_(5)
    for stale in of_argument, of_view, of_output, of_context, of_alias:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            gradient(stale)


@pytest.mark.parametrize("how", ["closure", "raising", "stored"])
def test_a_graph_notices_the_kernels_write(lib, how):
    weight, x, y = (torch.ones(4, dtype=torch.float64) for _ in range(3))
    weight.requires_grad_()
    found = []
    if how == "closure":
        lib.map(x, lambda each: found.append(y @ weight) or each, y=y)
    elif how == "raising":
        with pytest.raises(ZeroDivisionError):
            lib.update_output(x, lambda span: found.append(span @ weight) or 1 / 0, y=y)
    else:
        y = lib.update_output(x, found.append)
        found.append(found[0] @ weight)
        lib.negate(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        found[-1].backward()


@pytest.mark.parametrize("count", COUNTS.values(), ids=COUNTS)
@pytest.mark.parametrize("store", [lambda x: x, lambda x: x[:], torch.detach])
def test_a_graph_on_a_stored_tensor_notices_the_kernels_write(lib, weight, count, store):
    stored, losses = [], []

    def look(x):
        if stored:
            assert x.data_ptr() == stored[0].data_ptr()
            losses.append(stored[0] @ weight)
        stored.append(store(x))

    count(lib, look)
    with pytest.raises(RuntimeError, match=STALE):
        losses[0].backward()
    (stored[0] @ weight).backward()
    assert weight.grad.tolist() == [3] * 4


@pytest.mark.parametrize("order", [list, reversed])
def test_a_result_and_a_stored_tensor_notice_each_others_writes(lib, weight, order):
    stored = []
    result = lib.count_in_allocated(stored.append, like="torch")
    saved, written = order([stored[0], result])
    loss = saved @ weight
    lib.negate(written)
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()


def test_a_view_passes_the_version_on(lib, weight):
    x, stored = torch.ones(4, dtype=torch.float64), []
    lib.count_in(x, stored.append, like=dlspan.StridedMemoryView)
    loss = stored[0].to("torch") @ weight
    x.zero_()
    with pytest.raises(RuntimeError, match=STALE):
        loss.backward()


def test_memory_whose_later_writes_cannot_be_counted_is_copied(lib, weight):
    x, stored = np.ones(4), []
    lib.count_in(x, lambda span: stored.append(span.mul_(2)), like="torch")
    counter = lib.Counter(stored.append, like="torch")
    loss = sum(each @ weight for each in stored)
    assert x.tolist() == [7] * 4
    lib.negate(x)
    counter.clear()
    loss.backward()
    assert weight.grad.tolist() == [2 + 6 + 1 + 2] * 4


@pytest.mark.parametrize("step", [1, 2])
def test_a_copy_brings_back_only_what_was_written_to_it(lib, step):
    def write(a, b):
        a[0], b[1], x[2] = 1, 2, 3

    x = np.zeros(8)[::step][:4]
    lib.update_twice(x, write, like="torch")
    assert x.tolist() == [1, 2, 3, 0]


def test_writing_one_element_through_two_copies_is_refused(lib):
    with pytest.raises(ValueError, match="argument 2: it is a copy, and an element was written"):
        lib.update_twice(np.ones(4), lambda a, b: (a.add_(1), b.mul_(3)), like="torch")


def test_a_tensor_cannot_be_stored_over_memory_in_a_global(lib):
    stored = []
    try:
        lib.count_in_global(lambda x: stored.append(x.clone()), like="torch")
        with pytest.raises(ValueError, match=r"keeps past the call, .* store x\.clone\(\)"):
            lib.count_in_global(stored.append, like="torch")
    finally:
        lib.free_global()


@pytest.mark.parametrize("x", [np.ones(4), torch.ones(4, dtype=torch.float64)])
def test_giving_a_span_other_memory_is_refused(lib, x):
    with pytest.raises(ValueError, match="f: argument 1: it was given other memory"):
        lib.count_in(x, lambda span: setattr(span, "data", span - 1), like="torch")


def test_a_graph_on_memory_that_the_kernel_has_freed_stays_good(lib, weight):
    stored, losses = [], []

    def look(x):
        losses.extend(each @ weight for each in stored)
        stored.append(x)
        return 0

    lib.visit(MEMORY["context"], look, like="torch")
    sum(losses).backward()
    assert weight.grad.tolist() == (2 * X[:4] + X[1:5]).tolist()


def test_a_tensor_over_an_inference_tensor_is_one_too(lib, weight):
    with torch.inference_mode():
        x = torch.ones(1, 4, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="Inference tensors cannot be saved"):
        lib.map_rows(x, lambda row: (row @ weight).item())


@pytest.mark.parametrize("count", COUNTS.values(), ids=COUNTS)
@pytest.mark.parametrize("store", [lambda x: x, lambda x: x[1:]])
def test_a_recorded_write_to_a_stored_tensor_is_refused(lib, weight, count, store):
    stored = []

    def write(x):
        if stored:
            stored.pop().mul_(weight[0])
        stored.append(store(x))

    with pytest.raises(ValueError, match=r"count_in.*\(\): autograd has recorded a write to a"):
        count(lib, write)


def test_a_recorded_write_to_an_output_that_is_closed_over_is_refused(lib, weight):
    y = torch.ones(4, dtype=torch.float64)
    with pytest.raises(ValueError, match="a tensor that a callback stored or closed over"):
        lib.map(X[:4], lambda _: y.mul_(weight).sum().item(), y=y)


def test_a_recorded_write_to_an_input_that_is_closed_over_is_refused(lib, weight):
    x = torch.ones(4, dtype=torch.float64)
    with pytest.raises(ValueError, match="a tensor that a callback stored or closed over"):
        lib.map(x, lambda _: x.mul_(weight).sum().item())
    assert x.grad_fn is not None
    assert lib.map(x, abs, like="numpy").tolist() == [1] * 4


def test_the_call_lets_go_of_what_a_callable_no_longer_stores(lib):
    last, references = [None], []

    def store(x):
        last[0] = x
        references.append(weakref.ref(x))
        assert sum(each() is not None for each in references) <= 4

    lib.update_rows(torch.ones(50, 4, dtype=torch.float64), store)
    assert len(references) == 50


@pytest.mark.parametrize(("name", "stores"), [("count_in_rows", False), ("count_apart", True)])
def test_a_backward_pass_outlasts_a_callable_on_another_thread(on_threads, name, stores):
    has_left, slow, gradients, stored = threading.Event(), threading.Lock(), [], []

    def work(x):
        stored.append(stores and x)
        loss = (x.requires_grad_() ** 2).sum()
        if slow.acquire(blocking=False):
            assert has_left.wait(30)
        elif x[0] == 2:
            has_left.set()
        gradients.append(torch.autograd.grad(loss, x)[0][0].item())

    getattr(on_threads, name)(work, like="torch")
    assert sorted(gradients) == [2, 2, 4, 4]


@pytest.mark.parametrize("memory", ["scratch", "from_numpy"])
def test_a_graph_notices_a_write_while_another_callable_runs(on_threads, weight, memory):
    is_done, slow, losses = threading.Event(), threading.Lock(), []

    def work(x):
        if slow.acquire(blocking=False):
            assert is_done.wait(30)
        elif not losses:
            losses.append(x @ weight)
        else:
            try:
                losses[0].backward()
            finally:
                is_done.set()

    given = functools.partial(
        on_threads.count_in_given_rows, work=torch.from_numpy(np.ones((2, 4)))
    )
    count = on_threads.count_in_rows if memory == "scratch" else given
    with pytest.raises(RuntimeError, match=STALE):
        count(work, like="torch")


@pytest.mark.parametrize(
    "mode",
    [
        contextlib.nullcontext,
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu", torch.float16),
    ],
)
def test_another_thread_has_the_callers_modes(on_threads, mode):
    def modes():
        product = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
        return product.dtype, product.requires_grad, product.is_inference()

    seen = []
    with mode():
        x = torch.ones(2, dtype=torch.float64)
        on_threads.update_on_own_thread(x, lambda span: (span.mul_(3), seen.append(modes())))
        assert seen == [modes()]
    assert x.tolist() == [3, 3]


def test_a_mode_that_a_callable_sets_does_not_reach_a_later_call(on_threads):
    both, caller, seen = threading.Barrier(2), threading.current_thread(), set()

    def set_modes(spoils, _):
        both.wait(30)
        if threading.current_thread() is not caller:
            torch.set_grad_enabled(not spoils)
            torch.set_autocast_enabled("cpu", spoils)

    def look(_):
        both.wait(30)
        seen.add((torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))

    on_threads.count_in_rows(functools.partial(set_modes, True), like="torch")
    on_threads.count_in_rows(look, like="torch")
    on_threads.count_in_rows(functools.partial(set_modes, False), like="numpy")
    assert seen == {(True, False)}

"""A gradient that does not exist raises, unless the one that arrives is all zeros."""

import copy
import gc
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dlspan
from dlspan.torch import register
from support import LATEST_TORCH, compiled, kernels, rand

NATIVE = ["pure", "native_list", "native_write", "unseeded", "with_seeded"]
FORMS = ["function", "method", "returned", "list", "write", "write_list", "given", *NATIVE]
MISSING = "has no gradient|cannot be differentiated through slope"


@pytest.fixture
def form(request, lib):
    ops, table = dlspan.load(kernels("operators")), kernels("objects").Table(rand(4))
    register(exps := copy.copy(ops.exps))

    def writing(write):
        return lambda x: (total := torch.zeros(4, dtype=x.dtype), write(total, x))[0]

    return {
        "function": lib.plain_cube,
        "method": table.dot,
        "returned": lambda x: ops.positives(x * x),
        "list": lambda x: ops.exps([x.detach(), x])[1],
        "write": writing(lambda total, x: ops.accumulate(total[:2], x[:2])),
        "write_list": writing(lambda total, x: ops.descend([rand(4), total], [x, x])),
        "given": writing(lambda y, x: lib.plain_cube(x, y=y)),
        "pure": lib.pure_cube,
        "native_list": lambda x: exps([x.detach(), x])[1],
        "native_write": writing(lib.add_to),
        "unseeded": lambda x: lib.sine(x).slope,
        "with_seeded": lambda x: (both := lib.sine(x)).y + both.slope,
    }[request.param]


def with_compiled_autograd(function, x, **options):
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", **options)):
        function(x).sum().backward()


def check(backward, form):
    with pytest.raises(RuntimeError, match=MISSING):
        backward(lambda x: form(x) + x, rand(4, grad=True))
    backward(lambda x: form(x) * 0 + x, x := rand(4, grad=True))
    assert x.grad.tolist() == [1] * 4


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("form", FORMS, indirect=True)
def test_eagerly_and_in_a_checkpoint(form, reentrant):
    def backward(function, x):
        y = function(x) if reentrant is None else checkpoint(function, x, use_reentrant=reentrant)
        y.sum().backward()

    check(backward, form)


@pytest.mark.parametrize("form", NATIVE, indirect=True)
def test_compiled_and_under_torch_func(form):
    check(lambda function, x: compiled(function)(x).sum().backward(), form)
    with pytest.raises(RuntimeError, match=MISSING):
        torch.func.grad(lambda x: (form(x) + x).sum())(rand(4))
    with pytest.raises(NotImplementedError, match="needs a jvp"):
        torch.func.jvp(form, (rand(4),), (rand(4),))


@pytest.mark.skipif(not LATEST_TORCH, reason="its compiled autograd cannot add a gradient of None")
@pytest.mark.parametrize("form", ["function", "native_write", "with_seeded"], indirect=True)
def test_compiled_autograd(form):
    check(with_compiled_autograd, form)


def test_compiled_autograd_runs_a_backward(lib):
    ops, x = dlspan.load(kernels("operators")), rand(4, grad=True)
    register(ops.affine, ops.affine_backward)

    def function(x):
        return ops.affine(lib.twice([lib.cube(x)])[0], bias=x).y

    with_compiled_autograd(function, x, fullgraph=True)
    assert_close(x.grad, 12 * x * x + 1)


@pytest.mark.parametrize("form", FORMS, indirect=True)
def test_graph_goes_with_its_last_tensor(form):
    gc.disable()
    try:
        y = form(x := rand(4, grad=True))
        references = weakref.ref(x), weakref.ref(y)
        del x, y
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_kernel_that_returns_floats_cannot_keep_a_tensor_that_is_recorded():
    with pytest.raises(ValueError, match="autograd is recording the tensor"):
        kernels("objects").keep_briefly(torch.ones(2, requires_grad=True))

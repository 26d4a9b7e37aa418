"""Conditions, choices, lists of real numbers and complex numbers in PyTorch's operators."""

import itertools

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.utils._pytree import tree_map_only

import dlspan.torch
from support import compiled, kernels

X = torch.tensor([1.5, 2.5, 4])
ones = torch.ones


@pytest.fixture
def lib():
    return dlspan.load(kernels("conditions"))


@pytest.fixture
def parameters():
    return dlspan.load(kernels("parameters"))


def outcome(function, *args, **kwargs):
    """The shapes of the results, or the condition that fails."""
    try:
        results = function(*args, **kwargs)
    except ValueError as error:
        return str(error).partition(" fails")[0] if " fails" in str(error) else ValueError
    return tree_map_only(torch.Tensor, lambda each: each.shape, results)


SMALL = range(5)
CALLS = {
    "tiled": [(ones(t, d),) for t in (0, 6, 7) for d in (0, 4, 8)],
    "top": [(ones(n), k) for n in SMALL for k in range(-1, 5)],
    "along": [(ones(n), k) for n in SMALL for k in range(-4, 4)],
    "small": [(ones(shape),) for shape in itertools.product(SMALL, SMALL)],
    "spread": [(ones(m, 1), ones(n)) for m in SMALL for n in SMALL],
    "maybe": [
        (ones(n), w, k) for n in (2, 4) for w in (None, ones(1), ones(2)) for k in (None, 1, 2)
    ],
    "biased": [([ones(n)] * 2, bias) for n in (2, 3) for bias in (None, ones(n))],
    "listed": [
        ([ones(n, 3)] * t, ones(3), [ones(m)])
        for t in (0, 1, 4)
        for n in (0, 1, 2, 6)
        for m in (1, 2)
    ],
}


@pytest.mark.parametrize("name", CALLS)
def test_fake_refuses_the_conditions_that_a_call_does(lib, name):
    operator = dlspan.torch.register(lib[name])
    found = []
    for args, asks in itertools.product(CALLS[name], {name == "maybe", False}):
        kwargs = {"z": True} if asks else {}
        found.append(outcome(operator, *args, **kwargs))
        on_meta = tree_map_only(torch.Tensor, lambda each: each.to("meta"), args)
        assert outcome(operator, *on_meta, **kwargs) == found[-1], args
    assert {isinstance(each, str) for each in found} == {True, False}


def test_fake_divides_as_python_does(lib):
    floors, divided = dlspan.torch.register(lib.floors), dlspan.torch.register(lib.divided)
    with torch._subclasses.FakeTensorMode():
        for a, b in itertools.product(range(-4, 5), (-3, -1, 2, 3)):
            assert floors(a, b).shape == (a // b + 9, a % b + 9)
            assert outcome(divided, a, b, a // b, a % b) == ()
            assert outcome(divided, a, b, a // b, a % b + 1).endswith("a % b == r")
        with pytest.raises(ValueError, match="a // b divides by zero"):
            divided(1, 0, 0, 0)


def test_condition_on_extents_becomes_a_guard(lib):
    counter = CompileCounter()
    function = compiled(lambda x: lib.tiled(x) * 2, counter)
    for t, d in (2, 8), (6, 16), (3, 40):
        assert function(ones(t, d)).tolist() == [2] * t
    assert counter.frame_count == 1
    # Only a guard that fails makes Dynamo trace again.
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in (2, 12), (7, 8):
            with pytest.raises(RuntimeError, match="recompile"):
                function(ones(shape))
    with pytest.raises(Exception, match="the condition d % 8 == 0 fails: d is 12"):
        function(ones(2, 12))


def test_floor_division_keeps_sizes_symbolic(lib):
    counter = CompileCounter()
    function = compiled(lambda x: lib.blocks(x, 4).sum(1), counter)
    for n in 10, 15, 23:
        assert function(ones(n)).tolist() == [n % 4] * (n // 4)
    assert counter.frame_count == 1


def test_condition_on_a_size_from_data_waits_for_the_data(lib):
    function = compiled(lambda x: lib.top(x[x > 0], 2).sum())
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert function(torch.tensor([1.0, 1, 1, 0])) == 1
        with pytest.raises((RuntimeError, ValueError), match=r"assertion failed|the condition"):
            function(torch.tensor([1.0, 0, 0, 0]))


def test_condition_on_strides_is_left_to_the_compiled_call(lib):
    function = compiled(lambda k, v: lib.paired(k, v) + 1)
    assert function(ones(3, 4), ones(3, 4)).tolist() == [2] * 3
    with pytest.raises(ValueError, match=r"the condition stride\(k, 0\) == stride\(v, 0\) fails"):
        function(ones(3, 4), ones(3, 8)[:, :4])


def test_vmap_holds_each_item_to_the_conditions(lib):
    assert torch.vmap(lib.small)(ones(2, 4)).shape == (2, 8)
    assert torch.vmap(lib.small)(ones(9, 4)).sum() == 72
    with pytest.raises(ValueError, match=r"size\(x\) % 2 == 0 fails"):
        torch.vmap(lib.small)(ones(2, 3))
    assert torch.vmap(lib.columns)(ones(2, 3)).shape == (2, 3)
    with pytest.raises(ValueError, match=r"stride\(x, 0\) == 1 fails"):
        torch.vmap(lib.columns)(ones(3, 2).T)


def test_gradient_is_contiguous_for_a_backward_with_a_condition_on_its_strides(lib):
    x = ones(3, requires_grad=True)
    lib.copy(x).sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_choices_lists_and_complex_numbers_are_compiled(parameters):
    lib = parameters

    def function(x, z, weight):
        chosen = lib.shift(x), lib.shift(x, "wrap"), lib.round_to(x), lib.round_to(x, way="up")
        lists = lib.weigh(x), lib.weigh(x, [weight, 2, 0.5]), lib.polynomial(x, (0.5, 1))
        defaults = lib.polynomial(x), lib.polynomial(x.int()), lib.turn(z), lib.scale(z)
        return *chosen, *lists, *defaults, lib.turn(z, 2j), lib.scale(z, 1j), lib.scale(x, 3)

    fast = compiled(function)
    for weight in 0.25, 7.0:
        torch.testing.assert_close(fast(X, X * 1j, weight), function(X, X * 1j, weight))


@pytest.mark.parametrize(
    ("name", "scalars"),
    [
        ("weigh", [(1, 2, 3), "2"]),
        ("weigh", [(1, 2, 1j)]),
        ("polynomial", [(1.0, 2)]),
        ("scale", [1j]),
    ],
)
def test_no_mode_takes_a_scalar_that_a_direct_call_refuses(parameters, name, scalars):
    def function(x):
        return kernel(x, *scalars)

    kernel = parameters[name]
    x = ones(3, dtype=torch.int32 if name == "polynomial" else torch.float32)
    recorded = x.clone().requires_grad_(x.is_floating_point())
    calls = itertools.product(
        [function, torch.vmap(function)], [x, recorded, recorded, x.to("meta")]
    )
    for each, given in [*calls, (torch.compile(function, backend="eager"), x)]:
        with pytest.raises(TypeError, match=rf"{name}\(\): \w+: .*expected"):
            each(given)


def test_fake_refuses_what_is_no_choice(parameters):
    for device in "cpu", "meta":
        with pytest.raises(ValueError, match="expected 'reflect', 'wrap' or 'zero', got 'edge'"):
            dlspan.torch.register(parameters.shift)(X.to(device), "edge")


def test_returned_complex_number_is_refused_by_name(parameters):
    with pytest.raises(TypeError, match=r"total cannot be .* the returned complex is unknown"):
        dlspan.torch.register(parameters.total)


def test_backward_gets_the_numbers_that_arrays_held_at_the_call(parameters):
    x, weights, gain = X.clone().requires_grad_(), np.array([1.0, 2, 3]), np.array(2.0)
    y = parameters.weigh(x, weights, gain=gain)
    batch = torch.vmap(lambda row: parameters.weigh(row, weights, gain))(X[None])
    weights[:] = gain[()] = 0
    y.sum().backward()
    assert x.grad.tolist() == [2, 4, 6]
    assert batch[0].tolist() == y.tolist()


def test_tensor_among_real_numbers_does_not_lose_its_gradient(parameters):
    weight = torch.tensor(1.0, requires_grad=True)
    with pytest.raises(TypeError, match="weights: item 0: expected a float, got Tensor"):
        torch.vmap(lambda x: parameters.weigh(X, [weight, 2, 3]) * x)(X)
    with pytest.raises(TypeError, match="weights: item 0: expected a float, got Tensor"):
        torch.vmap(lambda x: parameters.weigh(x, [weight, 2, 3]))(X[None])

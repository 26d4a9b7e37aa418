"""`torch.func` saves a tensor from outside with its own version, so a write to one is refused."""

import functools

import pytest
import torch

import dlspan
from support import kernels

pytestmark = pytest.mark.readers

OUTSIDE = "torch.func would not notice a write to memory from outside"
HALVES = torch.full((4,), 0.5, dtype=torch.float64)
# Each gets a tensor before the transform, and gives the function that halves it.
WRITERS = {
    "kernel": lambda lib, x: functools.partial(lib.halve, x),
    "traceable kernel": lambda lib, x: functools.partial(lib.pure_halve, x=x),
    "slice": lambda lib, x: lambda: lib.pure_halve(x[:]),
    "output": lambda lib, x: functools.partial(lib.copy, HALVES, y=x),
    "view": lambda lib, x: functools.partial(lib.halve, dlspan.view(x)),
    "copy_from": lambda _, x: functools.partial(dlspan.view(x).copy_from, HALVES),
    "object": lambda lib, x: lib.Keeping(x).halve,
}


def ones():
    return torch.ones(4, dtype=torch.float64)


@pytest.fixture
def lib():
    return dlspan.load(kernels("states"), results="torch")


def saving(x, write):
    def loss(weight):
        product = weight @ x
        write()
        return product

    return loss


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacrev])
def test_a_write_to_a_captured_tensor_is_refused(lib, writer, transform):
    x = ones()
    with pytest.raises(ValueError, match=OUTSIDE):
        transform(saving(x, writer(lib, x)))(ones())
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_vmap_saves_nothing_and_allows_the_write(lib, writer):
    x = ones()
    assert torch.vmap(saving(x, writer(lib, x)))(ones()[None]).tolist() == [4]
    assert x.tolist() == [0.5] * 4


def test_an_object_may_change_only_while_no_tensor_has_its_state(lib):
    owning = lib.Owning()
    with pytest.raises(ValueError, match=rf"halve\(\): self: {OUTSIDE}"):
        torch.func.grad(saving(owning.state, owning.halve))(ones())

    def loss(weight):
        return saving(owning.state.clone(), owning.halve)(weight)

    owning = lib.Owning()
    assert torch.func.grad(loss)(ones()).tolist() == [1] * 4
    assert owning.state.tolist() == [0.5] * 4


def test_a_tensor_from_inside_may_be_written(lib):
    def loss(weight):
        x = ones()
        lib.pure_halve(x)
        return weight @ x

    assert torch.func.grad(loss)(ones()).tolist() == [0.5] * 4


@pytest.mark.parametrize("name", ["count_in_scratch", "count_in_allocated"])
def test_a_callback_gets_copies(name):
    def loss(weight):
        products, values = [], []

        def record(x):
            products.append(weight @ x)
            values.append(x.sum())

        getattr(kernels("callbacks"), name)(record, like="torch")
        return sum(products), sum(values)

    gradient, total = torch.func.grad(loss, has_aux=True)(ones())
    assert gradient.sum() == total != 0

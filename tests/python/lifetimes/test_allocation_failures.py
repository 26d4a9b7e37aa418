"""Each allocation fails in turn: the extension's, the kernel's, libstdc++'s and Python's."""

import gc
import itertools
import sys
from functools import partial

import pytest

import dlspan
from allocation_hooks import allocations
from workloads import CREATIONS, OPERATIONS, PRODUCERS

pytestmark = pytest.mark.readers


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def fail_each_allocation(function, usual_error, held, shared):
    """Returns how many of the failures became a MemoryError."""
    for _ in range(2):
        assert allocations.run(function)[1] is usual_error
    gc.collect()
    before = allocations.tensors(), sys.getrefcount(held)
    outcomes = []
    for index in itertools.count():
        count, error, leaked = allocations.run(function, index, shared)
        # This also empties Python's free lists, so that tuples and floats are really allocated.
        gc.collect()
        assert (allocations.tensors(), sys.getrefcount(held)) == before, f"allocation {index}"
        assert error in (MemoryError, usual_error), f"allocation {index}"
        assert leaked == 0, f"allocation {index}"
        outcomes.append(error)
        if count <= index:
            assert error is usual_error
            return outcomes.count(MemoryError)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_failed_allocation_is_a_memory_error_and_releases_everything_once(producer, subtests):
    x = PRODUCERS[producer]()
    # JAX crashes, and PyTorch's methods raise SystemError, when an allocation fails inside them.
    asks_torch = producer.startswith("torch") and not dlspan._core.native_readers
    shared = not (producer in ("jax", "torch override") or asks_torch)
    for name, (operation, error) in OPERATIONS.items():
        with subtests.test(name):
            failures = fail_each_allocation(partial(operation, x), error, x, shared)
            assert failures > 0 or name in ("call", "keywords") or not shared


@pytest.mark.parametrize("name", CREATIONS)
def test_failed_allocation_of_a_new_tensor_releases_everything_once(name):
    assert fail_each_allocation(CREATIONS[name], None, CREATIONS[name], shared=True) > 0

"""Repeated work leaves nothing behind, and the usual call allocates nothing."""

import ctypes
import gc
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import dlspan
from allocation_hooks import allocations
from workloads import CREATIONS, OPERATIONS, PRODUCERS, lib

# AddressSanitizer holds freed memory back, and sees a fault in the first round.
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")


def resident_bytes():
    # JAX's imports leave malloc holding free pages, while the bytes in use stay flat.
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def repeat(jobs, times):
    for function, error in jobs:
        as_expected = 0
        for _ in range(times):
            try:
                function()
                as_expected += error is None
            except (TypeError, ValueError, BufferError) as caught:
                as_expected += type(caught) is error
        assert as_expected == times


def test_a_million_imports_exports_and_calls_leave_counts_and_memory_flat():
    tensors = [make() for make in PRODUCERS.values()]
    jobs = [(partial(work, x), error) for x in tensors for work, error in OPERATIONS.values()]
    jobs += [(function, None) for function in CREATIONS.values()]
    shared = [*tensors, *map(type, tensors), dlspan.StridedMemoryView, np.dtype("float32")]
    shared += [lib.copy, type(lib.everything([], "")), ValueError, TypeError, BufferError]

    def counts():
        gc.collect()
        return [sys.getrefcount(each) for each in shared], allocations.tensors()

    repeat(jobs, 10)
    before, blocks, resident = counts(), sys.getallocatedblocks(), resident_bytes()
    times = 10 if SANITIZED else -(-1_000_000 // len(jobs))
    repeat(jobs, times)
    assert counts() == before
    # One object lost by one job would add `times` blocks.
    assert sys.getallocatedblocks() - blocks < times / 4
    assert SANITIZED or resident_bytes() - resident < 1 << 20


def allocations_of(function):
    function()
    count, error, _ = allocations.run(function)
    assert error is None
    return count


@pytest.mark.parametrize("rank", [0, 1, 5, 8])
@pytest.mark.parametrize("transposed", [False, True], ids=["row-major", "transposed"])
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, dlspan.view])
def test_call_with_no_outputs_allocates_nothing(wrap, transposed, rank):
    memory = np.ones((2,) * rank, np.float32)
    x = wrap(memory.T if transposed else memory)
    assert allocations_of(lambda: lib.read(x, x)) == 0
    assert allocations_of(lambda: lib.read(x, scale=2.5, b=memory)) == 0


@pytest.mark.parametrize("producer", ["numpy", "numpy strided", "torch", "torch strided", "view"])
def test_call_that_writes_in_place_allocates_nothing(producer):
    x, y = PRODUCERS[producer](), PRODUCERS[producer]()
    assert allocations_of(lambda: lib.write(x, y)) == 0
    assert allocations_of(lambda: lib.copy(x, y=y)) == 0
    assert allocations_of(lambda: lib.copy(x)) > 0


#: Each makes one of the three arguments of a call.
MIXES = {
    "numpy": [np.asarray] * 3,
    "torch": [torch.from_numpy] * 3,
    "view": [dlspan.view] * 3,
    "mixed": [torch.from_numpy, np.asarray, dlspan.view],
}


@pytest.fixture(params=MIXES.values(), ids=MIXES)
def wrap_each(request):
    return lambda *arrays: [wrap(x) for wrap, x in zip(request.param, arrays, strict=False)]


@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_context_overloads_and_short_lists_allocate_nothing(wrap_each, step):
    x, y = wrap_each(*np.ones((2, 8), "f")[:, ::step])
    xs, ys = (x,), (y,)
    assert allocations_of(lambda: lib.with_context(x, y)) == 0
    assert allocations_of(lambda: lib.overloaded(x)) == 0
    assert allocations_of(lambda: lib.with_lists(xs, ys)) == 0


@pytest.mark.parametrize(
    ("kernel", "value"),
    [
        *[("with_text", text) for text in ("same", "naïve", "long" * 1000)],
        *[("with_dtype", d) for d in ("float16", np.half, np.dtype("f2"), torch.half)],
        ("with_dtype", dlspan.DType("float16")),
        *[("with_real", number) for number in (2.5, 2)],
        ("with_size", 2),
        *[("with_flag", flag) for flag in (True, None)],
        ("with_sizes", (4,)),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_scalar_argument_allocates_nothing(wrap_each, kernel, value):
    function, (x,) = lib[kernel], wrap_each(np.ones(4, "f"))
    assert allocations_of(lambda: function(x, value)) == 0
    assert allocations_of(lambda: function(x, value=value)) == 0


PACKINGS = {
    "by head": lambda packed: np.split(packed.reshape(5, 12, 8), 3, axis=1),
    "fewer keys": lambda packed: np.split(packed.reshape(5, 12, 8), [8, 10], axis=1),
    "within a head": lambda packed: np.split(packed.reshape(5, 4, 24), 3, axis=2),
    "head first": lambda packed: np.split(packed.reshape(12, 5, 8).swapaxes(0, 1), 3, axis=1),
}


@pytest.mark.parametrize("split", PACKINGS.values(), ids=PACKINGS)
def test_call_that_writes_slices_of_a_packed_tensor_allocates_nothing(wrap_each, split):
    q, k, v = wrap_each(*split(np.ones(5 * 12 * 8, "f")))
    assert allocations_of(lambda: lib.heads(q, k, v)) == 0

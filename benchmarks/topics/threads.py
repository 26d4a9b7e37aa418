"""Threads and interrupts

Nanoseconds for a call. The pools have two threads, and need two idle cores. The compute-bound loop
takes a million square roots by Newton's method. Below the grain, the target is 30 ns more than one
thread's time. The last row is one step of a multiply-and-add that depends on the step before.
"""

from functools import partial

import numpy as np

import dlspan

from ..arrays import SMALL, Wrap, addition, as_numpy, as_torch, floats
from ..case import OURS, Call, Case, Trial, faster, versus
from ..libraries import dlspan_kernel

ALONE = "one thread"
UNCHECKED = "no check"
TWO_THREADS = {"OMP_NUM_THREADS": "2"}


def compute_bound(wrap: Wrap) -> Trial:

    x, y = floats(1_000_000) + 1, floats(1_000_000)

    def check(call: Call) -> None:
        y.fill(np.nan)
        call()
        np.testing.assert_allclose(y, np.sqrt(x), rtol=1e-6)

    names = {OURS: "root_shared", ALONE: "root_alone"}
    args = [wrap(x), wrap(y)]
    return Trial({k: Call(dlspan_kernel("threads", v), args) for k, v in names.items()}, check)


def transposing() -> Trial:
    source, target = floats(2048, 2048).T, floats(2048, 2048)
    copy_from = dlspan.view(target).copy_from

    def copy_on(threads: int) -> None:
        dlspan.set_num_threads(threads)
        copy_from(source)

    def check(call: Call) -> None:
        target.fill(np.nan)
        call()
        np.testing.assert_array_equal(target, source)

    return Trial({OURS: Call(copy_on, [2]), ALONE: Call(copy_on, [1])}, check)


def below_the_grain() -> Trial:
    args, check = addition(as_numpy, SMALL)
    names = {OURS: "add_shared", ALONE: "add_alone"}
    return Trial({k: Call(dlspan_kernel("threads", v), args) for k, v in names.items()}, check)


def checking() -> Trial:
    steps, expected = 50_000, 0
    for _ in range(steps):
        expected = (expected * 1664525 + 1013904223) % 2**32

    def check(call: Call) -> None:
        np.testing.assert_equal(call(), expected)

    calls = {
        contender: Call(dlspan_kernel("threads", name, release_gil=True), [steps], items=steps)
        for contender, name in {OURS: "hash_checked", UNCHECKED: "hash_unchecked"}.items()
    }
    return Trial(calls, check)


CASES = [
    *(
        Case(
            f"compute-bound ctx.for_each, {name}",
            partial(compute_bound, wrap),
            [faster(1.7, ALONE)],
            environment=TWO_THREADS,
        )
        for name, wrap in [("NumPy", as_numpy), ("PyTorch", as_torch)]
    ),
    Case("a transposed copy of 16 MiB", transposing, [versus(ALONE)], environment=TWO_THREADS),
    Case("ctx.for_each below the grain", below_the_grain, [versus(ALONE)]),
    Case("ctx.check_interrupt() at every step", checking, [versus(UNCHECKED)]),
]

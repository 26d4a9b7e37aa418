"""Richer signatures

Nanoseconds a call, or a tensor for lists. tvm-ffi makes the same dtype, shape and device checks by
hand, and takes a keyword through its `make_kwargs_wrapper`; "tvm-ffi positional" does without.
The lists are the four of an Adam step, three of them written. "baseline" is dlspan itself: the
chosen overload exported alone, the same function with no `#` on tensors of one shape, or lists a
tenth as long.
"""

from functools import partial
from typing import Any

import numpy as np
from tvm_ffi.utils.kwargs_wrapper import make_kwargs_wrapper

from ..arrays import SMALL, addition, as_numpy, as_torch, floats
from ..case import DEFAULT, OURS, Call, Case, Trial, faster, versus, within
from ..libraries import dlspan_kernel, tvm_ffi_kernel

RATE = 0.125


def overloads() -> Trial:
    args, check = addition(as_numpy, SMALL)
    calls = {
        OURS: Call(dlspan_kernel("signatures", "add_overloaded"), args),
        "baseline": Call(dlspan_kernel("signatures", "add_alone"), args),
    }
    return Trial(calls, check)


def broadcast(b: Any) -> Trial:
    a, out = floats(2, 4), floats(2, 4)

    def check(call: Call) -> None:
        out.fill(np.nan)
        call()
        np.testing.assert_array_equal(out, a + b)

    whole = np.broadcast_to(b, a.shape).astype(a.dtype, order="C")
    calls = {
        OURS: Call(dlspan_kernel("signatures", "add_broadcast"), [a, b, out]),
        "baseline": Call(dlspan_kernel("signatures", "add_exact"), [a, whole, out]),
        "NumPy": Call(np.add, [a, b, out]),
    }
    return Trial(calls, check)


def eight_tensors() -> Trial:
    b, h, d, p, s = 2, 4, 8, 3, 16
    q, k, v = floats(b, h, d), floats(p, s, h, d), floats(p, s, h, d)
    out, lse = floats(b, h, d), floats(b, h)
    indptr, pages, lengths = (np.full(n, 1 << i, np.int32) for i, n in enumerate([b + 1, p, b]))
    tensors = dict(q=q, k=k, v=v, indptr=indptr, pages=pages, lengths=lengths, out=out, lse=lse)
    scalars = dict(scale=0.5, cap=2.0, window=16, causal=True)
    args = [*map(as_torch, tensors.values()), *scalars.values()]

    def check(call: Call) -> None:
        out.fill(np.nan)
        lse.fill(np.nan)
        call()
        np.testing.assert_allclose(out.flat[0], 0.5 * q.flat[0] + 2 * k.flat[0] + v.flat[0], 1e-6)
        assert lse.flat[0] == 1 + 2 + 4 + 16 + True + 32

    positional = tvm_ffi_kernel("signatures", "decode")
    wrapper = make_kwargs_wrapper(
        positional, [*tensors, *scalars], kwonly_names=["offset"], kwonly_defaults={"offset": 0}
    )
    calls = {
        OURS: Call(dlspan_kernel("signatures", "decode"), args, {"offset": 32}),
        DEFAULT: Call(
            dlspan_kernel("signatures", "decode", release_gil=True), args, {"offset": 32}
        ),
        "tvm-ffi": Call(wrapper, args, {"offset": 32}),
        "tvm-ffi positional": Call(positional, [*args, 32]),
    }
    return Trial(calls, check)


def adam_arguments(length: int) -> list[Any]:
    shapes = [[(2,), (1, 3), (2, 2), (1, 2, 1)][t % 4] for t in range(length)]
    return [*([as_torch(floats(*shape)) for shape in shapes] for _ in range(4)), RATE]


def check_adam(call: Call) -> None:
    def flatten() -> list[Any]:
        return [np.concatenate([t.numpy().ravel() for t in each]) for each in call.args[:4]]

    param, grad, mean, variance = flatten()
    mean = 0.9 * mean + 0.1 * grad
    variance = 0.999 * variance + 0.001 * grad**2
    param = param - RATE * mean / (np.sqrt(variance) + 1e-8)
    call()
    np.testing.assert_allclose(flatten(), [param, grad, mean, variance], rtol=1e-5, atol=1e-5)


def lists(length: int, baseline: int | None = None) -> Trial:
    ours = dlspan_kernel("signatures", "adam")
    args = adam_arguments(length)
    calls = {
        OURS: Call(ours, args, items=4 * length),
        "tvm-ffi": Call(tvm_ffi_kernel("signatures", "adam"), args, items=4 * length),
    }
    if baseline:
        calls["baseline"] = Call(ours, adam_arguments(baseline), items=4 * baseline)
    return Trial(calls, check_adam)


CASES = [
    Case("the last of 16 overloads", overloads, [within(1.25, "baseline")]),
    Case(
        "a row that broadcasts",
        lambda: broadcast(floats(4)),
        [within(1.6, "baseline"), versus("NumPy")],
    ),
    Case(
        "a number that broadcasts",
        partial(broadcast, 0.5),
        [within(2.5, "baseline"), versus("NumPy")],
    ),
    Case(
        "eight torch tensors, four scalars, a keyword",
        eight_tensors,
        [faster(3, "tvm-ffi"), versus("tvm-ffi positional")],
        headline=True,
    ),
    Case("lists of 100 torch tensors", partial(lists, 100), [versus("tvm-ffi")]),
    # Sorting the ranges grows by log 4000 / log 400, about 1.4; comparing all pairs would by 10.
    Case(
        "lists of 1,000 torch tensors",
        partial(lists, 1000, baseline=100),
        [within(1.5, "baseline"), versus("tvm-ffi")],
    ),
]

"""PyTorch operators

Nanoseconds for an eager call. "custom_op" is the same dlspan kernel behind
`torch.library.custom_op`, and "direct" is that kernel with no operator.
"""

import functools
from typing import Any

import torch

import dlspan.torch

from ..arrays import SMALL
from ..case import OURS, Call, Case, Trial, faster, versus
from ..libraries import dlspan_kernel

FACTOR = 2.0


def kernel(name: str) -> Any:
    return dlspan_kernel("operators", name)


def custom_op(name: str, schema: str, mutates: tuple[str, ...] = ()) -> Any:
    call = kernel(name)
    define = torch.library.custom_op(f"benchmarks::{name}", mutates_args=mutates, schema=schema)
    return define(lambda *args: call(*args))


@functools.cache
def differentiable() -> dict[str, Any]:
    schema = "(Tensor x, float factor) -> Tensor"
    forward, backward = custom_op("scale", schema), custom_op("scale_backward", schema)
    forward.register_autograd(
        lambda ctx, grad: (backward(grad, ctx.factor), None),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
    )
    ours = dlspan.torch.register(kernel("scale"), kernel("scale_backward"))
    return {OURS: ours, "custom_op": forward}


def new_output() -> Trial:
    x = torch.rand(SMALL)
    functions = {**differentiable(), "direct": kernel("scale")}
    calls = {name: Call(function, [x, FACTOR]) for name, function in functions.items()}
    return Trial(calls, lambda call: torch.testing.assert_close(call(), FACTOR * x))


def in_place() -> Trial:
    x, y = torch.rand(SMALL), torch.empty(SMALL)
    functions = {
        OURS: dlspan.torch.register(kernel("scale_into")),
        "custom_op": custom_op(
            "scale_into", "(Tensor x, float factor, Tensor(a!) y) -> ()", ("y",)
        ),
        "direct": kernel("scale_into"),
    }

    def check(call: Call) -> None:
        y.fill_(torch.nan)
        call()
        torch.testing.assert_close(y, FACTOR * x)

    return Trial({name: Call(each, [x, FACTOR, y]) for name, each in functions.items()}, check)


def recorded() -> Trial:
    x = torch.rand(SMALL, requires_grad=True)

    def check(call: Call) -> None:
        y = call()
        torch.testing.assert_close([y, *torch.autograd.grad(y, x, x)], [FACTOR * x] * 2)

    return Trial({name: Call(each, [x, FACTOR]) for name, each in differentiable().items()}, check)


CASES = [
    Case("operator with a new output", new_output, [faster(2, "custom_op"), versus("direct")]),
    Case("operator that writes an input", in_place, [faster(2, "custom_op"), versus("direct")]),
    Case("operator that autograd records", recorded, [faster(2, "custom_op")]),
]

"""PyTorch operators

Nanoseconds for an eager call. "custom_op" and "Library.impl" have the same dlspan kernel behind
`torch.library.custom_op` and behind a plain `Library.impl`, which knows nothing of autograd.
"stable ABI" is a C++ operator, and "undeclared" is the kernel with no promise and no operator.
"""

import functools
from collections.abc import Mapping
from typing import Any

import torch

import dlspan.torch

from ..arrays import SMALL
from ..case import OURS, Call, Case, Trial, faster, versus, within
from ..libraries import build, dlspan_kernel

FACTOR = 2.0
SCHEMAS = {
    "scale": "(Tensor x, float factor) -> Tensor",
    "scale_backward": "(Tensor x, float factor) -> Tensor",
    "scale_into": "(Tensor x, float factor, Tensor(a!) y) -> ()",
}
LIBRARY = torch.library.Library("plain", "FRAGMENT")


def kernel(name: str) -> Any:
    return dlspan_kernel("operators", name)


@functools.cache
def custom_op(name: str) -> Any:
    call, mutates = kernel(name), ["y"] if "!" in SCHEMAS[name] else []
    define = torch.library.custom_op(f"custom::{name}", mutates_args=mutates, schema=SCHEMAS[name])
    operator = define(lambda *args: call(*args))
    if name == "scale":
        operator.register_autograd(
            lambda ctx, grad: (custom_op("scale_backward")(grad, ctx.factor), None),
            setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
        )
    return operator


@functools.cache
def operators(name: str, declared: str) -> dict[str, Any]:
    LIBRARY.define(name + SCHEMAS[name])
    LIBRARY.impl(name, kernel(name), "CPU")
    torch.ops.load_library(build("torch_stable"))
    return {
        OURS: dlspan.torch.register(kernel(declared)),
        "Library.impl": getattr(torch.ops.plain, name).default,
        "stable ABI": getattr(torch.ops.stable, name).default,
        "custom_op": custom_op(name),
    }


def new_output(functions: Mapping[str, Any]) -> Trial:
    x = torch.rand(SMALL)
    calls = {name: Call(function, [x, FACTOR]) for name, function in functions.items()}
    return Trial(calls, lambda call: torch.testing.assert_close(call(), FACTOR * x))


def in_place(functions: Mapping[str, Any]) -> Trial:
    x, y = torch.rand(SMALL), torch.empty(SMALL)

    def check(call: Call) -> None:
        y.fill_(torch.nan)
        call()
        torch.testing.assert_close(y, FACTOR * x)

    return Trial({name: Call(each, [x, FACTOR, y]) for name, each in functions.items()}, check)


def recorded(ours: Any) -> Trial:
    x = torch.rand(SMALL, requires_grad=True)

    def check(call: Call) -> None:
        y = call()
        torch.testing.assert_close([y, *torch.autograd.grad(y, x, x)], [FACTOR * x] * 2)

    functions = {OURS: ours, "custom_op": custom_op("scale")}
    return Trial({name: Call(each, [x, FACTOR]) for name, each in functions.items()}, check)


def bare(name: str, declared: str) -> dict[str, Any]:
    rivals = {key: each for key, each in operators(name, declared).items() if key != OURS}
    return {OURS: kernel(declared), "undeclared": kernel(name), **rivals}


BARE = [within(1.1, "undeclared"), versus("stable ABI")]
OPERATOR = [within(1.2, "Library.impl"), faster(2, "custom_op"), versus("stable ABI")]
NEW, INTO = ("scale", "declared"), ("scale_into", "declared_into")

CASES = [
    Case("declared kernel with a new output", lambda: new_output(bare(*NEW)), BARE),
    Case("declared kernel that writes an input", lambda: in_place(bare(*INTO)), BARE),
    Case(
        "declared kernel that autograd records",
        lambda: recorded(kernel("declared")),
        [faster(2.5, "custom_op")],
    ),
    Case("operator with a new output", lambda: new_output(operators(*NEW)), OPERATOR),
    Case("operator that writes an input", lambda: in_place(operators(*INTO)), OPERATOR),
    Case(
        "operator that autograd records",
        lambda: recorded(operators(*NEW)[OURS]),
        [faster(2, "custom_op")],
    ),
]

"""Autograd

Nanoseconds. The training step is forward, backward and SGD of 8 residual blocks of RMSNorm and a
matrix product, on 16 rows of 64, with the GIL released. "Forward and backward" is for each call of
a chain of 30. "Function" is a hand-written `torch.autograd.Function` on the same kernels, which
saves only what its backward takes, and "custom_op" the same with `torch.library.custom_op`. The
cases that say "recorded" time one forward call. Their "baseline" is the same function with a
backward and no `#`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..arrays import SMALL
from ..case import OURS, Call, Case, Trial, versus, within
from ..libraries import dlspan_kernel

DEPTH = 30
FACTOR = 1.125
EPS = 1e-5
BLOCKS, BATCH, WIDTH = 8, 16, 64

Model = Callable[..., Tensor]


def weights(*shape: int) -> Tensor:
    return torch.rand(shape, requires_grad=True)


def training(models: dict[str, Model], reference: Model, *inputs: Tensor) -> Trial:
    grad = torch.rand(inputs[0].shape)

    def step(model: Model) -> tuple[Tensor, ...]:
        y = model(*inputs)
        return y, *torch.autograd.grad(y, inputs, grad)

    def check(call: Call) -> None:
        torch.testing.assert_close(call(), step(reference), rtol=1e-3, atol=1e-3)

    return Trial({name: Call(step, [each], items=DEPTH) for name, each in models.items()}, check)


def scaling() -> Trial:
    forward = dlspan_kernel("operators", "scale")
    backward = dlspan_kernel("operators", "scale_backward")

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, factor: float) -> Any:
            ctx.factor = factor
            return forward(x, factor)

        @staticmethod
        def backward(ctx: Any, grad_y: Tensor) -> Any:
            return backward(grad_y, ctx.factor), None

    def chain(scale: Model, x: Tensor) -> Tensor:
        for _ in range(DEPTH):
            x = scale(x, FACTOR)
        return x

    layers = {OURS: dlspan_kernel("operators", "declared"), "Function": Scale.apply}
    models: dict[str, Model] = {name: partial(chain, each) for name, each in layers.items()}
    return training(models, partial(chain, torch.mul), weights(SMALL))


def norm_layers(*, release_gil: bool) -> dict[str, Model]:
    """RMSNorm of `x` with the weights `w`, in each way to give the kernels a gradient."""
    forward, backward, declared = (
        dlspan_kernel("autograd", name, release_gil=release_gil)
        for name in ("norm", "norm_backward", "declared_norm")
    )

    class Norm(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, w: Tensor, eps: float) -> Any:
            y, rstd = forward(x, w, eps)
            ctx.save_for_backward(x, w, rstd)
            return y

        @staticmethod
        def backward(ctx: Any, grad_y: Tensor) -> Any:
            x, w, rstd = ctx.saved_tensors
            grad_x, grad_w = backward(grad_y, x, w, rstd)
            return grad_x, grad_w, None

    schema = "(Tensor x, Tensor w, float eps) -> (Tensor, Tensor)"
    operator = torch.library.custom_op(
        "autograd::norm",
        lambda x, w, eps: tuple(forward(x, w, eps)),
        mutates_args=(),
        schema=schema,
    )
    operator.register_autograd(
        lambda ctx, grad_y, _: (*backward(grad_y, *ctx.saved_tensors), None),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2], output[1]),
    )
    return {
        OURS: lambda x, w: declared(x, w, EPS)[0],
        "Function": lambda x, w: Norm.apply(x, w, EPS),
        "custom_op": lambda x, w: operator(x, w, EPS)[0],
    }


def torch_norm(x: Tensor, w: Tensor) -> Tensor:
    return torch.rms_norm(x, w.shape, w, EPS)


def norm() -> Trial:
    def chain(layer: Model, x: Tensor, w: Tensor) -> Tensor:
        for _ in range(DEPTH):
            x = layer(x, w)
        return x

    models: dict[str, Model] = {
        name: partial(chain, each) for name, each in norm_layers(release_gil=False).items()
    }
    w = torch.linspace(0.95, 1.05, SMALL, requires_grad=True)
    return training(models, partial(chain, torch_norm), weights(2, SMALL), w)


def training_step() -> Trial:
    """Each step starts from the same parameters, so that all can be compared."""
    x, target = torch.rand(BATCH, WIDTH), torch.rand(BATCH, WIDTH)
    blocks = [(weights(WIDTH), weights(WIDTH, WIDTH)) for _ in range(BLOCKS)]
    parameters = [each for block in blocks for each in block]

    def step(layer: Model) -> Any:
        y = x
        for w, matrix in blocks:
            y = y + layer(y, w) @ matrix
        gradients = torch.autograd.grad(torch.nn.functional.mse_loss(y, target), parameters)
        with torch.no_grad():
            return torch._foreach_add(parameters, gradients, alpha=-1e-4)

    def check(call: Call) -> None:
        torch.testing.assert_close(call(), step(torch_norm), rtol=1e-3, atol=1e-3)

    layers = norm_layers(release_gil=True)
    return Trial({name: Call(step, [each]) for name, each in layers.items()}, check)


def broadcast(b: Tensor | float) -> Trial:
    a, whole = weights(2, SMALL), weights(2, SMALL)

    def check(call: Call) -> None:
        y, expected = call(), torch.mul(*call.args)
        inputs = [each for each in call.args if isinstance(each, Tensor)]
        gradients = [torch.autograd.grad(each, inputs, a) for each in (y, expected)]
        torch.testing.assert_close([y, gradients[0]], [expected, gradients[1]])

    calls = {
        OURS: Call(dlspan_kernel("autograd", "multiply_broadcast"), [a, b]),
        "baseline": Call(dlspan_kernel("autograd", "multiply_exact"), [a, whole]),
    }
    return Trial(calls, check)


def without_backward(name: str) -> Trial:
    x = weights(SMALL)
    names = {OURS: name, "baseline": "declared"}
    calls = {
        key: Call(dlspan_kernel("operators", each), [x, FACTOR]) for key, each in names.items()
    }

    def check(call: Call) -> None:
        assert call().requires_grad
        torch.testing.assert_close(call(), FACTOR * x)

    return Trial(calls, check)


AS_FUNCTION = [within(1, "Function")]
AS_BASELINE = [within(1.25, "baseline")]
AS_WITH_BACKWARD = [within(1, "baseline")]

CASES = [
    Case("a training step", training_step, [*AS_FUNCTION, versus("custom_op")], headline=True),
    Case("forward and backward", scaling, AS_FUNCTION),
    Case("forward and backward, with a saved statistic", norm, AS_FUNCTION),
    Case(
        "a recorded `#` input of the full shape", lambda: broadcast(weights(2, SMALL)), AS_BASELINE
    ),
    Case("a recorded `#` input that is a row", lambda: broadcast(weights(SMALL)), AS_BASELINE),
    Case("a recorded `#` input that is a number", partial(broadcast, 0.5), AS_BASELINE),
    Case("a recorded call with no backward", partial(without_backward, "scale"), AS_WITH_BACKWARD),
    Case(
        "a recorded `pure` call with no backward",
        partial(without_backward, "pure"),
        AS_WITH_BACKWARD,
    ),
]

"""Which node a traceable kernel's call gets, and an operator's kernels for autograd's keys."""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dlspan._core import Kernel
from dlspan._kernel.options import DECLINES, GRADIENT, REALIGNS, STAND_IN, TANGENT, TRACER, Options
from dlspan.torch._autograd import Recorder
from dlspan.torch._derivative import Derivative
from dlspan.torch._opaque import Opaque
from dlspan.torch._private import (
    OpOverload,
    any_requires_grad,
    below_autograd,
    below_versions,
    in_dual_level,
    is_transforming,
    single_level,
)
from dlspan.torch._schema import Schema


class Recording:
    def __init__(self, kernel: Kernel, options: Options | None, is_operator: bool = False) -> None:
        backward = options and options.backward
        self.opaque = Opaque(kernel, backward is not None, is_operator)
        self.count = sum(not each.output for each in kernel._description.parameters)
        self.after: Callable[..., Any] | None = self.opaque.apply if self.opaque.is_simple else None
        """If there is one, it records a call with no given output, as `Recorder.record` does."""
        if options is not None and backward is not None:
            derivative = Derivative(kernel, options, backward)
            self.after = Recorder(kernel, derivative, is_operator).record

    def record(self, run: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Calls `run` with resolved arguments."""
        if self.after is None or not all(
            isinstance(x, bool | None) for x in arguments[self.count :]
        ):
            return self.opaque.record(run, (), dict(zip(self.opaque.names, arguments, strict=True)))
        result = run(*arguments)
        self.after(*arguments[: self.count], result if isinstance(result, tuple) else (result,))
        return result


class Autograd:
    def __init__(
        self, overload: OpOverload, schema: Schema, options: Options, prepare: Callable[[], None]
    ) -> None:
        """`prepare` comes before each call that goes on to a tracer or a subclass."""
        self.overload, self.schema, self.options, self.prepare = overload, schema, options, prepare
        modes = TANGENT | TRACER | STAND_IN | DECLINES | REALIGNS
        self.call_unless_traced = schema.implementation(modes)
        self.call_unless_intercepted = schema.implementation(modes | GRADIENT)

    @functools.cached_property
    def recording(self) -> Recording:
        return Recording(self.schema.kernel, self.options, is_operator=True)

    def dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        # A second trip through the dispatcher would double the cost of a call.
        result = self.call_unless_intercepted(*args, **kwargs)
        if result is not NotImplemented:
            return result
        tracked = torch.is_grad_enabled() and any_requires_grad(*args, **kwargs)
        if not tracked and not in_dual_level():
            return self.redispatch(args, kwargs)
        given = self.schema.bind(args, kwargs)
        arguments = [given.get(each.name) for each in self.schema.description.parameters]
        if not is_transforming():
            return self.recording.record(lambda *_, **__: self.run(args, kwargs), arguments)
        with single_level():
            return self.recording.record(lambda *_, **__: self.redispatch(args, kwargs), arguments)

    def run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # A direct call writes to nothing that autograd is recording.
        with torch.no_grad() if self.schema.written else contextlib.nullcontext():
            result = self.call_unless_traced(*args, **kwargs)
            return self.redispatch(args, kwargs) if result is NotImplemented else result

    def redispatch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.prepare()
        with below_autograd():
            return self.overload(*args, **kwargs)

    def write(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """For the key ADInplaceOrView, which inference mode does not skip."""
        result = self.call_unless_traced(*args, **kwargs)
        if result is not NotImplemented:
            return result
        results = self.overload.redispatch(below_versions(keys), *args, **kwargs)
        self.schema.mark_written(self.schema.bind(args, kwargs))
        return results

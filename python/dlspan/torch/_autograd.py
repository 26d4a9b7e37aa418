"""An operator's kernel for the Autograd key, and its node in the graph.

Autograd sees only tensors that stand alone. So a node works on leaves: the kernel's inputs and then
its results, with each list of tensors spread out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import _C
from torch._ops import OpOverload
from torch.autograd import forward_ad

from dlspan._backward import Backward
from dlspan._signature import TENSORS, Type
from dlspan.torch._layout import conform
from dlspan.torch._no_gradient import Overwritten, no_gradient
from dlspan.torch._schema import Schema

_CPU = _C.DispatchKeySet(_C.DispatchKey.CPU).add(_C.DispatchKey.AutogradCPU)
_CUDA = _C.DispatchKeySet(_C.DispatchKey.CUDA).add(_C.DispatchKey.AutogradCUDA)
# The dispatch keys of calls where nothing stands between autograd and the kernel.
_PLAIN = frozenset(keys.raw_repr() for keys in (_CPU, _CUDA, _CPU | _CUDA))

# For each input and result in turn, the length of its list of tensors, or None if it is one leaf.
_Lengths = tuple[int | None, ...]


class Derivative(NamedTuple):
    """A backward kernel, as bound to its forward kernel and as an operator."""

    binding: Backward
    schema: Schema
    operator: OpOverload


class _Places:
    """Where each input and result lies among the leaves, and what a node does with each leaf."""

    def __init__(self, schema: Schema, derivative: Derivative | None, lengths: _Lengths) -> None:
        types = schema.inputs | schema.results
        self.lengths = dict(zip(types, lengths, strict=True))
        self.indices: dict[str, range] = {}
        end = 0
        for name, length in self.lengths.items():
            start, end = end, end + (1 if length is None else length)
            self.indices[name] = range(start, end)

        sources = derivative.binding.arguments.values() if derivative else ()
        taken = [each.name for each in sources if each.role != "gradient"]
        seeds = [each.name for each in sources if each.role == "gradient"]
        given = derivative.binding.gradients.values() if derivative else ()
        self.saved = self.all(name for name in taken if types[name].kind in TENSORS)
        self.scalars = self.all(name for name in taken if types[name].kind not in TENSORS)
        self.constant = self.all(name for name in schema.results if seeds and name not in seeds)
        self.excuses = {
            index: _excuse(schema, derivative, name)
            for name, each in schema.inputs.items()
            if each.kind in TENSORS and name not in given
            for index in self.indices[name]
        }

    def all(self, names: Iterable[str]) -> list[int]:
        return [index for name in names for index in self.indices[name]]

    def value(self, name: str, leaves: Any) -> Any:
        items = [leaves[index] for index in self.indices[name]]
        return items[0] if self.lengths[name] is None else items


class Autograd:
    def __init__(
        self,
        operator: OpOverload,
        schema: Schema,
        implementation: Callable[..., Any],
        derivative: Derivative | None,
    ) -> None:
        self.operator = operator
        self.schema = schema
        self.implementation = implementation
        self.derivative = derivative
        self.places = functools.lru_cache(64)(functools.partial(_Places, schema, derivative))
        types = schema.inputs | schema.results
        has_lists = any(each.kind == "tensor_list" for each in types.values())
        self.fixed_places = None if has_lists else self.places((None,) * len(types))
        # A node is named after its class.
        node: Any = type(schema.kernel.__name__, (_Node,), {})
        self.apply = node.apply

    def dispatch(self, keys: _C.DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        tracked = _C.is_grad_enabled() and _C._any_requires_grad(*args, **kwargs)
        if tracked or forward_ad._current_level >= 0:
            return self.record(keys, args, kwargs)
        return self.run(keys, args, kwargs)

    def run(self, keys: _C.DispatchKeySet, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # A second trip through the dispatcher would double the cost of a call.
        if keys.raw_repr() in _PLAIN:
            return self.implementation(*args, **kwargs)
        if self.schema.written:
            # The kernel bumps the versions of what it is given, which may not be these.
            torch.autograd.graph.increment_version(self.written(args, kwargs))
        with _C._AutoDispatchBelowAutograd():
            return self.operator.redispatch(keys & _C._after_autograd_keyset, *args, **kwargs)

    def written(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        arguments, inputs = self.schema.bind(args, kwargs), self.schema.inputs
        values = [arguments[name] for name in self.schema.written]
        leaves = _spread(values, [inputs[name] for name in self.schema.written], [])
        return [tensor for tensor in leaves if tensor is not None]

    def record(self, keys: _C.DispatchKeySet, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        schema = self.schema
        if _C._are_functorch_transforms_active():
            raise NotImplementedError(
                f"{schema.kernel.__name__} cannot be differentiated under torch.func; "
                "use torch.autograd.grad"
            )
        inputs = schema.input_values(args, kwargs)
        lengths: list[int | None] = []
        if self.fixed_places is None:
            inputs = _spread(inputs, schema.inputs.values(), lengths)
        if schema.written:
            # These come first, so that PyTorch refuses a leaf before the kernel changes it.
            for tensor in self.written(args, kwargs):
                Overwritten.apply(tensor, _excuse(schema, None, ""), *inputs)
        results = self.apply(*inputs, (self, keys, args, kwargs, lengths))
        if self.fixed_places is not None:
            return results
        places, leaves = self.places(tuple(lengths)), (*inputs, *results)
        return schema.pack([places.value(name, leaves) for name in schema.results])


class _Node(torch.autograd.Function):
    """Takes the leaves of the inputs and then the call, and gives the leaves of the results."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        autograd, keys, args, kwargs, lengths = arguments[-1]
        returned = autograd.run(keys, args, kwargs)
        results, places = autograd.schema.unpack(returned), autograd.fixed_places
        if places is None:
            results = tuple(_spread(results, autograd.schema.results.values(), lengths))
            returned, places = results, autograd.places(tuple(lengths))
        leaves = arguments[:-1] + results
        if places.saved:
            ctx.save_for_backward(*map(leaves.__getitem__, places.saved))
        if places.constant:
            constant = map(leaves.__getitem__, places.constant)
            ctx.mark_non_differentiable(*filter(torch.is_tensor, constant))
        missing = {}
        for index, why in places.excuses.items():
            if ctx.needs_input_grad[index]:
                missing[index] = no_gradient(why, leaves[index])
        ctx.state = autograd.derivative, places, [*map(leaves.__getitem__, places.scalars)], missing
        return returned

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        derivative, places, scalars, missing = ctx.state
        needed = ctx.needs_input_grad
        gradients = {index: stand_in(grads) for index, stand_in in missing.items()}
        if derivative is not None:
            kept = zip(places.saved + places.scalars, [*ctx.saved_tensors, *scalars], strict=True)
            seeds = dict(enumerate(grads, len(needed) - 1))
            gradients |= _differentiate(derivative, places, dict(kept), seeds, needed)
        return tuple(gradients.get(index) if each else None for index, each in enumerate(needed))


def _differentiate(
    derivative: Derivative,
    places: _Places,
    leaves: dict[int, Any],
    seeds: dict[int, Any],
    needed: Sequence[bool],
) -> dict[int, Any]:
    """Runs the backward kernel. `seeds` and the result are gradients, by their leaf's index."""
    binding, schema, operator = derivative
    arguments = {}
    for name, source in binding.arguments.items():
        if source.role == "gradient":
            arguments[name] = _conformed(places.value(source.name, seeds), schema.types[name])
        else:
            arguments[name] = places.value(source.name, leaves)
    for name, input_ in binding.gradients.items():
        if schema.results[name].optional:
            arguments[name] = any(needed[index] for index in places.indices[input_])
    gradients: dict[int, Any] = {}
    results = schema.unpack(operator(**arguments))
    for input_, result in zip(binding.gradients.values(), results, strict=True):
        items = result if isinstance(result, list) else [result]
        gradients.update(zip(places.indices[input_], items, strict=False))
    return gradients


def _conformed(grad: Any, types: list[Type]) -> Any:
    """Autograd chooses a gradient's strides, so no caller could mend them."""
    if isinstance(grad, list):
        return [_conformed(each, types) for each in grad]
    if grad is None or all(each.layout == "strided" and not each.row_alignment for each in types):
        return grad
    fitting = (t for t in types if t.on_device == grad.is_cuda and t.dtype in (None, grad.dtype))
    return conform(grad, next(fitting, types[0]))


def _spread(values: Iterable[Any], types: Iterable[Type], lengths: list[int | None]) -> list[Any]:
    """The leaves of the values. Their lengths are added to `lengths`."""
    leaves: list[Any] = []
    for value, type_ in zip(values, types, strict=True):
        is_list = type_.kind == "tensor_list" and value is not None
        lengths.append(len(value) if is_list else None)
        leaves += value if is_list else [value]
    return leaves


def _excuse(schema: Schema, derivative: Derivative | None, input_: str) -> str:
    name = schema.kernel.__name__
    if derivative is not None:
        backward = derivative.schema.kernel.__name__
        return f"{name} has no gradient for {input_}: {backward} has no output grad_{input_}"
    if schema.written:
        return f"{name} has no gradient: it changes an input, so it cannot have a backward"
    return f"{name} has no gradient: it was registered without a backward kernel"

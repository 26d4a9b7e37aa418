"""How DTensor runs an operator that has no sharding rule of its own.

A rule of `register_sharding` cannot serve: it sees no tensor that goes by name, and cannot speak of
a list of results or of a size that depends on data.
"""

# mypy: allow-untyped-calls

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

import torch

from dlspan._transforms.vmap import takes_batch
from dlspan.torch._fake import check
from dlspan.torch._layout import conform
from dlspan.torch._memo import Answers, Memo, is_traced, kind_of
from dlspan.torch._operands import tensors_in
from dlspan.torch._private import (
    OpOverload,
    has_sharding_rule,
    leave_to_dtensor,
    replicates_implicitly,
    spreading_like,
)
from dlspan.torch._schema import Schema, map_tensors


def dtensor_class() -> Any:
    """None while the program has not imported it."""
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)


def add_default_rule(overload: OpOverload, library: Any, sharding: Sharding) -> bool:
    """False while the program has not imported DTensor."""
    if (dtensor := dtensor_class()) is None:
        return False
    _serve_missing_gradients(dtensor)
    with contextlib.suppress(RuntimeError):  # It has one, from the program or from another thread.
        torch.library.register_torch_dispatch(overload, dtensor, sharding.dispatch, lib=library)
        sharding.is_in_use = True
    return True


@functools.cache
def _serve_missing_gradients(dtensor: Any) -> None:
    def rule(cls: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
        # Gathered, so that either every rank raises or none does.
        mesh = next(each.device_mesh for each in args[0] if isinstance(each, cls))
        whole = [each.detach().full_tensor() if isinstance(each, cls) else each for each in args[0]]
        return cls.from_local(overload(whole, *args[1:]), mesh)

    with contextlib.suppress(RuntimeError):
        torch.library.register_torch_dispatch("dlspan::no_gradient", dtensor, rule)


class Sharding:
    """Each rank makes the whole call, or with `vectorized`, its part of the axes of `...`.

    Here an axis of `...` counts from the last, which is -1. None stands for no axis.
    """

    def __init__(self, schema: Schema, vectorized: bool) -> None:
        self.schema, self.vectorized = schema, vectorized
        self.is_in_use = False
        self.seeds: Collection[str] = ()
        """For a backward, the gradients that it takes."""
        self.sums = False
        """Whether it is the backward of a vectorized kernel, so adds up an output with no `...`."""
        self.split_for = Memo(
            schema.description, functools.partial(Split, self), _kind_with_placements
        )

    @functools.cached_property
    def trailing(self) -> dict[str, int]:
        """For each tensor whose `...` may be sharded, how many axes follow that."""
        description = self.schema.description
        joining = takes_batch(description) if self.vectorized else set()
        # A condition on a size would speak of one shard.
        if any(each.source in joining for each in description.plan.measures("size")):
            return {}
        return {
            description.parameters[i].name: len(description.plan.rules[i].slots) for i in joining
        }

    def dispatch(self, _: Any, overload: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if has_sharding_rule(overload):
            return leave_to_dtensor(overload, args, kwargs)
        schema, given = self.schema, self.schema.bind(args, kwargs)
        split = self.split_for(given)
        with torch.no_grad():
            given |= {name: map_tensors(split.local, given[name], name) for name in split.names}
            results = zip(schema.unpack(overload(**given)), schema.results, strict=True)
            return schema.pack([map_tensors(split.whole, *each) for each in results])

    def group(self, given: dict[str, Any], found: list[tuple[str, Any]]) -> tuple[Any, ...]:
        """The sizes of `...`, or none if the call cannot be split."""
        schema = self.schema
        made = [n for n, each in schema.results.items() if not each.optional or given.get(n)]
        sums = self.sums and all(n in self.trailing for n, _ in found if n in self.seeds)
        bound = [n for n, _ in found if n in schema.written] + ([] if sums else made)
        if not all(name in self.trailing for name in bound):
            return ()
        shapes = [
            each.shape[: max(0, each.ndim - self.trailing[name])]
            for name, each in found
            if name in self.trailing
        ]
        in_lists = any(isinstance(given.get(name), list) for name in self.trailing)
        if in_lists and any(each != shapes[0] for each in shapes):
            return ()
        rank = max(map(len, shapes), default=0)
        columns = ([each[i] for each in shapes if -i <= len(each)] for i in range(-rank, 0))
        return tuple(next((size for size in each if size != 1), 1) for each in columns)

    def axis(self, spread: list[tuple[str, Any]], dimension: int, group: Any) -> int | None:
        """The axis that the first tensor to split one has split over this dimension of the mesh."""
        from torch.distributed.tensor import Shard

        for name, each in spread if group else ():
            if name in self.trailing and type(placement := each.placements[dimension]) is Shard:
                axis: int = placement.dim % each.ndim - each.ndim + self.trailing[name]
                if axis < 0 and each.shape[placement.dim] == group[axis]:
                    return axis
            if name in self.schema.written:
                break
        return None


def placing_of(dtensor: Any) -> object:
    """As a key. Meshes of other process groups may be equal, so the answer must hold the mesh."""
    return dtensor.placements, id(dtensor.device_mesh)


def _kind_with_placements(value: Any) -> object:
    is_spread = isinstance(value, torch.Tensor) and hasattr(value, "device_mesh")
    return (kind_of(value), placing_of(value)) if is_spread else kind_of(value)


class Split:
    """How one kind of call is divided among the ranks."""

    def __init__(self, sharding: Sharding, given: dict[str, Any]) -> None:
        from torch.distributed.tensor import DTensor

        self.sharding, self.schema, self.cls = sharding, sharding.schema, DTensor
        schema = self.schema
        self.types = dict(zip(schema.types, check(schema, given).parameters, strict=False))
        # What is written comes first, as it cannot be moved.
        self.names = sorted(schema.tensors, key=lambda name: name not in schema.written)
        found = [(name, each) for name in self.names for each in tensors_in([given[name]])]
        spread = [(name, each) for name, each in found if isinstance(each, DTensor)]
        self.mesh, self.group = spread[0][1].device_mesh, sharding.group(given, found)
        if any(each.device_mesh != self.mesh for _, each in spread):
            raise ValueError(f"{schema.kernel.__qualname__}(): its DTensors are on several meshes")
        self.axes = [sharding.axis(spread, i, self.group) for i in range(self.mesh.ndim)]
        self.spreaders: Answers[Callable[[torch.Tensor], Any]] = Answers()
        self.wanted: Callable[[str, Any], tuple[Any, ...]] = self.placements
        # A tracer's sizes cannot be keys, and a rank outside the mesh gets empty results.
        self.remembers = not is_traced() and self.mesh.get_coordinate() is not None
        if self.remembers:
            self.wanted = functools.cache(self.placements)
        self.moves_nothing = self.remembers and all(
            each.placements == self.wanted(name, each.shape)
            if isinstance(each, DTensor)
            else each.ndim == 0
            for name, each in found
        )

    def placements(self, name: str, shape: Any, *, sums: bool = False) -> tuple[Any, ...]:
        from torch.distributed.tensor import Partial, Replicate, Shard

        own = shape[: max(0, len(shape) - self.sharding.trailing.get(name, len(shape)))]

        def along(axis: int | None) -> Any:
            if axis is not None and -axis <= len(own) and own[axis] == self.group[axis]:
                return Shard(len(own) + axis)
            return Partial() if sums and axis is not None else Replicate()

        return tuple(map(along, self.axes))

    def local(self, tensor: Any, name: str) -> Any:
        where, wanted = self.schema.kernel.__qualname__, self.wanted(name, tensor.shape)
        if not isinstance(tensor, self.cls):
            if not (tensor.numel() == 1 or self.sharding.seeds or replicates_implicitly()):
                raise TypeError(f"{where}(): {name} must be a DTensor, as others are")
            tensor = self.cls.from_local(tensor, self.mesh)
        if tensor.placements == wanted:
            return tensor.to_local()
        if name in self.schema.written:
            raise NotImplementedError(
                f"{where}() changes {name}, so that must be placed as {wanted}; or give its "
                "operator a rule with torch.distributed.tensor.experimental.register_sharding"
            )
        moved = tensor.detach().redistribute(self.mesh, wanted)
        return conform(moved.to_local(), self.types[name].layout)

    def whole(self, value: Any, name: str) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if not self.remembers:
            return self.spread(value, name)
        key = name, value.shape, value.stride(), value.dtype, value.device
        spread = self.spreaders.get(key) or self.spreaders.add(key, self.spreader(value, name))
        return spread(value)

    def spreader(self, value: torch.Tensor, name: str) -> Callable[[torch.Tensor], Any]:
        if value.device.type != self.mesh.device_type:  # `from_local` may move it.
            return functools.partial(self.spread, name=name)
        return spreading_like(self.spread(value, name))

    def spread(self, value: torch.Tensor, name: str) -> Any:
        if not any(self.axes):
            return self.cls.from_local(value, self.mesh)
        shape, trailing = list(value.shape), self.sharding.trailing
        for axis in filter(None, self.axes if name in trailing else ()):
            shape[axis - trailing[name]] = self.group[axis]
        strides = torch.empty_permuted(shape, value.dim_order(), device="meta").stride()
        placed = self.placements(name, shape, sums=True)
        return self.cls.from_local(
            value, self.mesh, placed, shape=torch.Size(shape), stride=strides
        )

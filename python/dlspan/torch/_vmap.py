"""An operator's kernel for `torch.vmap`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from dlspan._core import view
from dlspan._kernel.options import DECLINES, GRADIENT, REALIGNS, RELAYOUTS, STAND_IN, TANGENT
from dlspan._kernel.signature import TENSORS, Type
from dlspan._transforms.vmap import line_up, takes_batch
from dlspan.torch._fake import check, fake
from dlspan.torch._layout import conform
from dlspan.torch._memo import Memo, is_traced, kind_of
from dlspan.torch._private import (
    OpOverload,
    add_batch_dim,
    current_level,
    no_batching,
    unwrap_batched,
)
from dlspan.torch._schema import Schema, map_tensors


class _Mapped:
    """A tensor whose first axis is the batch."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def example(self) -> torch.Tensor:
        """Like an item, though there may be none."""
        return self.tensor.new_empty(self.tensor.shape[1:])


class Batching:
    def __init__(self, overload: OpOverload, schema: Schema, vectorized: bool) -> None:
        self.overload = overload
        self.schema = schema
        self.indices = {name: i for i, name in enumerate(schema.types)}
        self.joining = takes_batch(schema.description) if vectorized else set()
        sizes = schema.description.plan.measures("size")
        self.changes_condition = any(each.source in self.joining for each in sizes)
        types = [
            each for name in schema.types for each in schema.types[name] if each.kind in TENSORS
        ]
        self.writes_rows = len(schema.types) == len(schema.description.parameters) and all(
            not each.on_device and (not each.writable or _takes_rows(each)) for each in types
        )
        #: It refuses what a call on one item would.
        self.overload_for = Memo(
            schema.description, lambda each: check(schema, self.example(each)), _kind_of_item
        )
        # vmap chose the strides.
        modes = GRADIENT | TANGENT | STAND_IN
        self.call_unless_intercepted = schema.implementation(
            modes | DECLINES | REALIGNS | RELAYOUTS
        )

    def dispatch(self, /, *args: Any, **kwargs: Any) -> Any:
        level = current_level()

        def unwrap(tensor: torch.Tensor) -> torch.Tensor | _Mapped:
            inner, axis = unwrap_batched(tensor, level)
            return inner if axis is None else _Mapped(inner.movedim(axis, 0) if axis else inner)

        arguments = self.schema.bind(args, kwargs)
        with no_batching():
            arguments |= {
                name: map_tensors(unwrap, arguments[name]) for name in self.schema.tensors
            }
            found = [(n, each) for n in self.schema.tensors for each in _items(arguments[n])]
            mapped = {name: each.tensor for name, each in found if isinstance(each, _Mapped)}
            if not mapped:
                return self.overload(**arguments)
            size = next(iter(mapped.values())).shape[0]
            self.check([name for name, each in found if not isinstance(each, _Mapped)])
            results = self.call_once(arguments, mapped, size) if self.joining else None
            results = self.loop(arguments, size) if results is None else results
        return self.schema.pack(
            [map_tensors(lambda each: add_batch_dim(each, 0, level), r) for r in results]
        )

    def check(self, unmapped: list[str]) -> None:
        kernel = self.schema.kernel.__qualname__
        for name in set(unmapped) & set(self.schema.written):
            raise RuntimeError(f"{kernel}() changes {name}, so vmap must map that too")
        for name, each in self.schema.results.items():
            if each.kind not in TENSORS:
                raise RuntimeError(
                    f"{kernel}() returns the number {name}, which vmap cannot batch; declare it as "
                    f"an output of rank 0: '-> {name}[]'"
                )

    def example(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Arguments with the shapes of one item."""

        def unmapped(value: Any) -> Any:
            return value.example() if isinstance(value, _Mapped) else value

        return arguments | {n: map_tensors(unmapped, arguments[n]) for n in self.schema.tensors}

    def layouts(self, arguments: dict[str, Any], names: Iterable[str]) -> dict[str, str]:
        """Of those of these inputs that may be copied."""
        types = self.overload_for(arguments).parameters
        return {n: types[self.indices[n]].layout for n in names if n not in self.schema.written}

    def call(self, arguments: dict[str, Any], layouts: dict[str, str]) -> Any:
        copies = {name: map_tensors(conform, arguments[name], x) for name, x in layouts.items()}
        return self.overload(**arguments | copies)

    def call_once(self, arguments: dict[str, Any], mapped: Iterable[str], size: int) -> Any:
        """None if the batch cannot join `...`."""
        schema, indices = self.schema, self.indices
        shapes = {
            indices[name]: value.tensor.shape[1:] if isinstance(value, _Mapped) else value.shape
            for name in schema.tensors
            if isinstance(value := arguments[name], _Mapped | torch.Tensor)
        }
        batched = [*mapped, *(name for name in schema.results if arguments.get(name, True))]
        lined_up = line_up(schema.description, self.joining, shapes, {indices[n] for n in batched})
        if lined_up is None:
            return None
        names = [name for name in schema.tensors if indices[name] in self.joining]
        # With the checks of one item, since the batch could pass for an axis that an item lacks.
        layouts = self.layouts(arguments, names)

        def whole(value: Any, shape: Any) -> Any:
            tensor = (
                value.tensor if isinstance(value, _Mapped) else value.expand(size, *value.shape)
            )
            return tensor if shape is None else tensor.view(size, *shape)

        batch = arguments | {
            n: map_tensors(whole, arguments[n], lined_up.get(indices[n])) for n in names
        }
        if self.changes_condition and size != 0:
            # The condition is on one item's size, and the kernel may also rely on it for a batch.
            try:
                self.overload_for(batch)
            except ValueError:
                return None
        return schema.unpack(self.call(batch, layouts))

    def loop(self, arguments: dict[str, Any], size: int) -> Any:
        schema = self.schema
        if size == 0:
            shapes = schema.unpack(fake(schema, **self.example(arguments)))
            return [map_tensors(lambda x: x.new_empty(0, *x.shape), each) for each in shapes]

        def rows(split: Callable[[str, torch.Tensor], Iterable[Any]]) -> Iterator[tuple[Any, ...]]:
            def column(name: str, value: Any) -> Iterable[Any]:
                if isinstance(value, _Mapped):
                    return split(name, value.tensor)
                if name not in schema.tensors or not isinstance(value, list) or not value:
                    return itertools.repeat(value)
                return map(list, zip(*(column(name, each) for each in value), strict=False))

            return zip(*(column(name, arguments[name]) for name in schema.inputs), strict=False)

        def as_tensors(name: str, tensor: torch.Tensor) -> Iterable[Any]:
            # Autograd lets nothing write to one of several views that were made at once. Otherwise,
            # the backward of each index would be as large as the whole batch.
            return (
                map(tensor.__getitem__, range(size)) if name in schema.written else tensor.unbind()
            )

        flags = {name: x for name, x in arguments.items() if name not in schema.inputs}
        call = functools.partial(self.call_unless_intercepted, **flags)
        is_direct = not schema.filled and not is_traced()
        results = [call(*next(rows(lambda _, x: [x[0]]))) if is_direct else NotImplemented]
        if results[0] is not NotImplemented and self.writes_rows:
            return self.fill(results[0], rows(lambda _, x: view(x)[1:]), size)
        if results[0] is not NotImplemented:
            results += itertools.starmap(call, itertools.islice(rows(as_tensors), 1, None))
        else:
            mapped = [n for n in schema.tensors if _Mapped in map(type, _items(arguments[n]))]
            layouts = self.layouts(arguments, mapped)
            items = (dict(zip(schema.inputs, row, strict=True)) for row in rows(as_tensors))
            results = [self.call(each | flags, layouts) for each in items]
        if len(schema.results) == 1:
            return [_stack(results)]
        return [_stack(each) for each in zip(*results, strict=True)] if schema.results else []

    def fill(self, first: Any, rest: Iterable[tuple[Any, ...]], size: int) -> list[Any]:
        """The other calls write straight into the batch, on views, which cost less than tensors."""
        batches = [
            map_tensors(lambda x: x.new_empty(size, *x.shape), x) for x in self.schema.unpack(first)
        ]
        columns: list[list[Any]] = [
            [None] * size if each is None else [*view(each)] for each in batches
        ]
        for column, item in zip(columns, self.schema.unpack(first), strict=True):
            if item is not None:
                column[0].copy_from(item)
        call = self.schema.kernel._call
        for row, *outputs in zip(rest, *(each[1:] for each in columns), strict=True):
            call(REALIGNS | RELAYOUTS, *row, *outputs)
        return batches


def _kind_of_item(value: Any) -> object:
    if not isinstance(value, _Mapped):
        return kind_of(value)
    return value.tensor.shape[1:], value.tensor.dtype, value.tensor.device


def _takes_rows(type_: Type) -> bool:
    """Whether an item of a contiguous batch suits it."""
    return type_.kind == "tensor" and type_.layout != "column_major" and not type_.row_alignment


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _stack(items: Any) -> Any:
    if isinstance(items[0], list | tuple):
        return [torch.stack(each) for each in zip(*items, strict=True)]
    return None if items[0] is None else torch.stack(items)

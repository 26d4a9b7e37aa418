"""What Python derives from a kernel's declaration."""

from __future__ import annotations

import collections
import functools
import inspect
from typing import Any, NamedTuple, cast

from dlspan._core import Kernel
from dlspan._types import DType


class Type(NamedTuple):
    """The C++ type of a parameter or a result. For a list, the rest describes an item."""

    kind: str
    dtype: DType | None
    rank: int | None
    layout: str
    row_alignment: int
    optional: bool
    writable: bool
    on_device: bool


class Parameter(NamedTuple):
    name: str
    pattern: str
    output: bool
    keyword_only: bool
    default: object

    @property
    def required(self) -> bool:
        return not self.output and self.default is inspect.Parameter.empty


class Overload(NamedTuple):
    parameters: tuple[Type, ...]
    results: tuple[Type, ...]
    returns_tuple: bool


class Description(NamedTuple):
    doc: str
    parameters: tuple[Parameter, ...]
    overloads: tuple[Overload, ...]
    result_names: tuple[str, ...]


def inputs_of(kernel: Kernel) -> dict[str, Type]:
    """The parameters before the arrow, in order, with their types in the first overload."""
    description = kernel._description
    pairs = zip(description.parameters, description.overloads[0].parameters, strict=True)
    return {each.name: type_ for each, type_ in pairs if not each.output}


def results_of(kernel: Kernel) -> dict[str, Type]:
    """The same for what a call gives back: the outputs, then the returned values."""
    description = kernel._description
    first = description.overloads[0]
    pairs = zip(description.parameters, first.parameters, strict=True)
    outputs = {each.name: type_ for each, type_ in pairs if each.output}
    names = description.result_names[len(outputs) :] or [
        f"result{i}" if first.returns_tuple else "result" for i in range(len(first.results))
    ]
    return outputs | dict(zip(names, first.results, strict=True))


def python_signature(kernel: Kernel) -> inspect.Signature:
    description = kernel._description
    by_name = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(
            each.name,
            by_name if each.keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None if each.output else each.default,
        )
        for each in description.parameters
    ]
    returns = [each.kind for each in description.overloads[0].results]
    if {"tensor", "tensor_list"} & {*returns} or any(p.output for p in description.parameters):
        parameters.append(inspect.Parameter("like", by_name, default=None))
    return inspect.Signature(parameters)


def docstring(kernel: Kernel) -> str:
    declaration = f"{kernel.__name__}: {' '.join(kernel.signature.split())}"
    return "\n\n".join(filter(None, [inspect.cleandoc(kernel._description.doc), declaration]))


@functools.cache
def result_type(kernel_name: str, fields: tuple[str, ...]) -> type[tuple[Any, ...]]:
    """The named tuple of a kernel's results. Stored pickles name `rebuild_result`."""
    make: Any = collections.namedtuple
    named = make(f"{kernel_name}_result", fields, module="dlspan")
    named.__reduce__ = lambda self: (rebuild_result, (kernel_name, fields, tuple(self)))
    return cast("type[tuple[Any, ...]]", named)


def rebuild_result(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    return result_type(name, fields)(*values)

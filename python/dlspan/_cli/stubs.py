"""Type stubs for a module whose attributes are a library's kernels and classes."""

import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

from dlspan._core import Kernel
from dlspan._kernel.classes import is_method
from dlspan._kernel.library import Library
from dlspan._kernel.options import CONVERTS
from dlspan._kernel.protocols import IN_PLACE
from dlspan._kernel.signature import Description, Overload, Type

# A kernel or a result may be called `list` or `float`, so every other name here has an underscore.
_PREAMBLE = """\
# Written by `python -m dlspan stubs`.
import builtins as _builtins
import collections.abc as _abc
import os as _os
import typing as _typing

import dlspan as _dlspan

class _HasDLPack(_typing.Protocol):
    def __dlpack__(self, *args: _typing.Any, **kwargs: _typing.Any) -> _builtins.object: ...

class _HasBuffer(_typing.Protocol):
    def __buffer__(self, flags: _builtins.int, /) -> _builtins.memoryview: ...

class _HasArrayInterface(_typing.Protocol):
    @_builtins.property
    def __array_interface__(self) -> _builtins.object: ...

class _HasCudaArrayInterface(_typing.Protocol):
    @_builtins.property
    def __cuda_array_interface__(self) -> _builtins.object: ...

class _HasArray(_typing.Protocol):
    def __array__(self) -> _builtins.object: ...

_Tensor: _typing.TypeAlias = (
    _HasDLPack | _HasBuffer | _HasArrayInterface | _HasCudaArrayInterface | _HasArray
)
_Listed: _typing.TypeAlias = _builtins.complex | _abc.Sequence[_Listed | _HasArray]
"""

_ARGUMENTS = {
    "tensor": "_Tensor",
    "tensor_list": "_abc.Sequence[_Tensor]",
    "int": "_typing.SupportsIndex",
    "int_list": "_abc.Sequence[_typing.SupportsIndex] | _HasArrayInterface",
    "float": "_typing.SupportsFloat",
    "float_list": "_abc.Sequence[_typing.SupportsFloat] | _HasArrayInterface",
    "complex": "_builtins.complex | _typing.SupportsComplex | _typing.SupportsFloat",
    "bool": "_builtins.bool",
    "str": "_builtins.str | _os.PathLike[_typing.Any]",
    "str_list": "_abc.Sequence[_builtins.str | _os.PathLike[_typing.Any]]",
    "dtype": "_builtins.object",
}

# What a read-only input takes besides, with dlspan::convert.
_CONVERTED = {"tensor": "_Listed", "tensor_list": "_abc.Sequence[_Tensor | _Listed]"}

# A tensor's class depends on the arguments' frameworks, and on `like`.
_RESULTS = {
    "tensor": "_typing.Any",
    "tensor_list": "_builtins.list[_typing.Any]",
    "int": "_builtins.int",
    "int_list": "_builtins.list[_builtins.int]",
    "float": "_builtins.float",
    "float_list": "_builtins.list[_builtins.float]",
    "complex": "_builtins.complex",
    "bool": "_builtins.bool",
    "str": "_builtins.str",
    "str_list": "_builtins.list[_builtins.str]",
    "dtype": "_dlspan.DType",
    "resource": "_dlspan.MemoryResource",
}

# The further parameters and the result of the special methods that differ from their kernels.
_PROTOCOLS = {
    "__iter__": ([], "_abc.Iterator[_typing.Any]"),
    "__reversed__": ([], "_abc.Iterator[_typing.Any]"),
    "__next__": ([], ""),
    "__exit__": (["*exception: _builtins.object"], ""),
    "__array__": (["dtype: _typing.Any = ...", "copy: _builtins.bool | None = ..."], "_typing.Any"),
    "__dlpack__": (["**options: _typing.Any"], "_typing.Any"),
    "__deepcopy__": (["memo: _builtins.object"], ""),
}

# It matches a string too, so as to skip it.
_BUILTIN = re.compile(r'"(?:\\.|[^"\\])*"|(?<=[ \[@])_builtins\.(\w+)')


def stubs(library: Library) -> str:
    """The text of a .pyi file."""
    functions = {name: each for name, each in vars(library).items() if isinstance(each, Kernel)}
    classes = [each for name, each in vars(library).items() if name not in functions]
    kernels = [*functions.values(), *(method for each in classes for method in _methods(each))]
    members = "".join(f"{name}: _{name}_kernel\n" for name in functions)
    types = "".join(f"{c.__name__}: _builtins.type[_{c.__name__}_class]\n" for c in classes)
    blocks = [
        _PREAMBLE,
        *(_result_class(each) for each in kernels if _fields(each)),
        *map(_class, classes),
        *map(_kernel_class, functions.values()),
        "@_typing.type_check_only\nclass Kernels(_dlspan.Library):\n"
        + _indent(members + types or "...\n"),
        members,
    ]
    taken = {*library, *(name for each in kernels for name in (each.__name__, *_fields(each)))}
    text = "\n".join(blocks)
    return _BUILTIN.sub(
        lambda found: found[0 if found[1] is None or found[1] in taken else 1], text
    )


def _indent(text: str) -> str:
    return re.sub(r"(?m)^(?=.)", "    ", text)


def _escape(text: str) -> str:
    """What goes between double quotes, on one line."""
    return "".join('\\"' if each == '"' else repr(each)[1:-1] for each in text)


def _quote(doc: str | None) -> str:
    return '"""' + "\n".join(map(_escape, (doc or "").split("\n"))) + '"""\n'


def _fields(kernel: Kernel) -> tuple[str, ...]:
    return kernel._description.result_names


def _methods(cls: Any) -> list[Kernel]:
    """A property's getter stands for it."""
    kernels = cls.__factory__.kernels
    names = vars(cls).keys() - {"__setstate__"}
    return [each for key, each in kernels.items() if key.partition(".")[2] in names]


def _result_class(kernel: Kernel) -> str:
    # mypy objects to a field such as `index`, which hides a method of tuple.
    return f"class {_returns(kernel)}(_typing.NamedTuple):\n" + "".join(
        f"    {field}: {kind}{'  # type: ignore[assignment]' * hasattr(tuple, field)}\n"
        for field, kind in zip(_fields(kernel), _results(kernel._description), strict=True)
    )


def _kernel_class(kernel: Kernel) -> str:
    head = f"class _{kernel.__name__}_kernel(_dlspan.Kernel):  # type: ignore[misc, unused-ignore]"
    return f"{head}\n{_indent(_function('__call__', kernel, _with_self(kernel)))}"


def _class(cls: Any) -> str:
    name, body = cls.__name__, [_quote(cls.__doc__)]
    if (constructor := cls.__factory__.constructor) is not None:
        body.append(_function("__init__", constructor, _with_self(constructor), "None"))
    for method in _methods(cls):
        body.append(_member(method, vars(cls)[method.__name__]))
    if "__setstate__" in vars(cls):
        body.append("def __setstate__(self, state: _typing.Any, /) -> None: ...\n")
    # The alias serves where a method or a kernel hides the class's name.
    alias = f"_{name}_class: _typing.TypeAlias = {name}"
    return f"class {name}(_dlspan.Object):\n{_indent(''.join(body))}\n{alias}\n"


def _member(kernel: Kernel, member: object) -> str:
    name, parameters = kernel.__name__, [*_parameters(kernel)]
    if not is_method(kernel):
        return "@_builtins.staticmethod\n" + _function(name, kernel, parameters)
    parameters[0] = parameters[0].partition(":")[0]
    if isinstance(member, property):
        getter = f"def {name}(self) -> {_returns(kernel)}:\n{_indent(_quote(member.__doc__))}"
        if not isinstance(member.fset, Kernel):
            return f"@_builtins.property\n{getter}"
        setter = f"def {name}(self, {[*_parameters(member.fset)][1]}) -> None: ...\n"
        return f"@_builtins.property\n{getter}@{name}.setter\n{setter}"
    returns = _returns(kernel)
    if name in IN_PLACE and returns == "None":
        returns = "_typing.Self"
    elif member is not kernel and name in _PROTOCOLS:
        extra, returns = _PROTOCOLS[name][0], _PROTOCOLS[name][1] or returns.removesuffix(" | None")
        parameters[1:] = extra
    elif name in ("__eq__", "__ne__"):
        parameters[1:] = ["other: _builtins.object"]
    return _function(name, kernel, parameters, returns)


def _function(name: str, kernel: Kernel, parameters: list[str], returns: str = "") -> str:
    listed = _indent("".join(f"{each},\n" for each in parameters))
    doc = _indent(_quote(kernel.__doc__))
    return f"def {name}(\n{listed}) -> {returns or _returns(kernel)}:\n{doc}"


def _returns(kernel: Kernel) -> str:
    results = _results(kernel._description)
    if _fields(kernel):
        return f"_{kernel.__qualname__.replace('.', '__')}_result"
    if kernel._description.overloads[0].returns_tuple:
        return f"_builtins.tuple[{', '.join(results) or '()'}]"
    return results[0] if results else "None"


def _with_self(kernel: Kernel) -> list[str]:
    is_taken = "self" in kernel.__signature__.parameters
    return ["_kernel" if is_taken else "self", "/", *_parameters(kernel)]


def _parameters(kernel: Kernel) -> Iterator[str]:
    description = kernel._description
    annotations = {"like": "_builtins.object"}
    for index, each in enumerate(description.parameters):
        types = [overload.parameters[index] for overload in description.overloads]
        extra = ["_builtins.bool"] * (each.output and types[0].optional) + ["None"] * each.output
        if description.plan.rules[index].takes_number and types[0].kind == "tensor":
            extra += _numbers(types)
        if kernel._mode & CONVERTS and types[0].kind in _CONVERTED and not types[0].writable:
            extra.append(_CONVERTED[types[0].kind])
        literal = {"str": _literal(each.choices)} if each.choices else {}
        callbacks = [c for o in description.overloads for i, c in o.callbacks if i == index]
        literal["callback"] = " | ".join(dict.fromkeys(map(_callable, callbacks)))
        annotations[each.name] = _union(types, _ARGUMENTS | literal, extra)
    by_position = True
    for name, parameter in kernel.__signature__.parameters.items():
        if by_position and parameter.kind is inspect.Parameter.KEYWORD_ONLY:
            by_position = False
            yield "*"
        has_default = parameter.default is not inspect.Parameter.empty
        yield f"{name}: {annotations[name]}{' = ...' * has_default}"


def _callable(callback: Overload) -> str:
    """What the kernel passes is like a result, and what it takes back is like an argument."""
    passed = ", ".join(_RESULTS[each.kind] for each in callback.parameters)
    returned = _ARGUMENTS[callback.results[0].kind] if callback.results else "_builtins.object"
    return f"_abc.Callable[[{passed}], {returned}]"


def _literal(choices: Iterable[str]) -> str:
    listed = ", ".join(f'"{_escape(each)}"' for each in choices)
    return f"_typing.Literal[{listed}]"


def _numbers(types: Iterable[Type]) -> list[str]:
    """The widest that may stand for a tensor. To a type checker, it covers the narrower ones."""
    names = [each.dtype.name if each.dtype else "complex" for each in types]
    names = [each for each in names if not each.startswith("{")]  # a record
    kinds = (kind for kind in ("complex", "float", "int", "bool") for each in names if kind in each)
    return [f"_builtins.{kind}" for kind in kinds][:1]


def _results(description: Description) -> list[str]:
    outputs = [index for index, each in enumerate(description.parameters) if each.output]
    rows = [[*(o.parameters[i] for i in outputs), *o.results] for o in description.overloads]
    return [_union(column, _RESULTS) for column in zip(*rows, strict=True)]


def _union(types: Iterable[Type], names: dict[str, str], extra: Iterable[str] = ()) -> str:
    def name_of(type_: Type) -> str:
        return f"_{type_.class_name}_class" if type_.class_name else names[type_.kind]

    members = [member for t in types for member in (name_of(t), *["None"] * t.optional)]
    return " | ".join(sorted({*members, *extra}, key=lambda member: (member == "None", member)))

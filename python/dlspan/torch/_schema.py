"""A kernel as PyTorch's dispatcher sees it: its schema, and how the arguments reach it."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from dlspan._core import Kernel
from dlspan._kernel.signature import TENSORS, Parameter, Type, inputs_of, results_of
from dlspan.torch._operands import tensors_in, torch_dtype

_TYPE_NAMES = {
    "tensor": "Tensor{}",
    "tensor_list": "Tensor{}[]",
    "int": "SymInt",
    "int_list": "SymInt[]",
    "float": "float",
    "float_list": "float[]",
    "complex": "Scalar",
    "bool": "bool",
    "str": "str",
    "str_list": "str[]",
    "dtype": "ScalarType",
}


def map_tensors(function: Callable[..., Any], value: Any, *more: Any) -> Any:
    """Over a tensor or a list of them. None stays."""
    if isinstance(value, (list, tuple)):
        return [function(each, *more) for each in value]
    return None if value is None else function(value, *more)


def decides_framework(kernel: Kernel) -> bool:
    """Whether a call's tensors say whose its results are, in each kind of memory that has any."""
    if kernel._results is not None:
        return False
    description = kernel._description
    count = sum(not each.output for each in description.parameters)
    for overload in description.overloads:
        types = *overload.parameters, *overload.results
        given = {t.on_device for t in types[:count] if t.kind in TENSORS and not t.optional}
        if not all(each.on_device in given for each in types[count:] if each.kind in TENSORS):
            return False
    return True


def direct_call(kernel: Kernel, mode: int) -> Callable[..., Any]:
    """The kernel's call in this mode, with results that are PyTorch's."""
    call = functools.partial(kernel._call, mode)
    has_lists = any(
        each.kind == "tensor_list" for each in inputs_of(kernel).values()
    )  # may be empty
    return (
        call
        if decides_framework(kernel) and not has_lists
        else functools.partial(call, like=torch.Tensor)
    )


class Schema:
    """An operator's arguments are the kernel's inputs, then the outputs that are `filled`, and a
    flag for each other optional output.

    Raises a TypeError if the kernel cannot be an operator.
    """

    def __init__(self, kernel: Kernel, side_effects: bool, filled: tuple[str, ...] = ()) -> None:
        self.kernel, self.filled = kernel, filled
        self.description = kernel._description
        inputs, results = inputs_of(kernel), results_of(kernel)
        # An input's or a result's type in each overload.
        self.types = {
            name: [(*each.parameters, *each.results)[index] for each in self.description.overloads]
            for index, name in enumerate(inputs | results)
        }
        self._is_made = [name not in filled for name in results]
        self.inputs = inputs | {name: results[name] for name in filled}
        self.results = {name: each for name, each in results.items() if name not in filled}
        self.tensors = [name for name, each in self.inputs.items() if each.kind in TENSORS]
        self.written = [name for name, each in self.inputs.items() if each.writable]
        self._defaults: dict[str, Any] = {}
        # The defaults that a schema cannot spell. There they are None.
        self._unspelled: dict[str, Any] = {}
        self._check_traceable(side_effects)
        self.text = f"({', '.join(self._arguments())}) -> ({', '.join(self._returns())})"

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument by name. The dispatcher leaves out those that equal their defaults."""
        arguments = {**self._defaults, **kwargs}
        arguments.update(zip(self.inputs, args, strict=False))
        for name, default in self._unspelled.items():
            if arguments[name] is None:
                arguments[name] = default
        return arguments

    def mark_written(self, arguments: dict[str, Any]) -> None:
        """The kernel bumps the versions of what it is given, which may only be parts of these."""
        torch.autograd.graph.increment_version(tensors_in(map(arguments.get, self.written)))

    def implementation(self, mode: int) -> Callable[..., Any]:
        """Calls the kernel as the dispatcher does. Most kernels need no Python in between."""
        call, first = direct_call(self.kernel, mode), self.description.overloads[0]
        returns_tensor = any(each.kind == "tensor" for each in first.results)
        unwraps = len(self.results) <= 1 and first.returns_tuple
        if not (self._unspelled or unwraps or returns_tensor or self.filled):
            return call

        def adapted(*args: Any, **kwargs: Any) -> Any:
            result = call(**self.bind(args, kwargs))
            if result is NotImplemented:
                return result
            is_tuple = isinstance(result, tuple)
            results = list(itertools.compress(result if is_tuple else [result], self._is_made))
            if returns_tensor:
                self._check_declared_types(results)
                self._check_unshared(results, [*args, *kwargs.values()])
            return self.pack(results)

        return adapted

    def _check_declared_types(self, results: Sequence[Any]) -> None:
        """Compiled code trusts the declared types, which only C++ makes a library keep to."""
        for overload in self.description.overloads:
            if all(map(_has_type, results[-len(overload.results) :], overload.results)):
                return
        name = self.kernel.__qualname__
        raise RuntimeError(f"{name}(): the result: a tensor is not of the type that was declared")

    def _check_unshared(self, results: Sequence[Any], arguments: list[Any]) -> None:
        """Compiled code takes each result's memory for its own, and writes to it."""
        seen = [_bytes_of(each) for each in tensors_in(arguments)]
        for name, value in zip(self.results, results, strict=True):
            for own in map(_bytes_of, tensors_in([value])):
                if any(max(own.start, each.start) < min(own.stop, each.stop) for each in seen):
                    raise RuntimeError(
                        f"{self.kernel.__qualname__}(): the result {name} shares memory with "
                        "another tensor of the call, which an operator's may not; return a copy"
                    )
                seen.append(own)

    @staticmethod
    def pack(results: Sequence[Any]) -> Any:
        """What an operator returns for these results."""
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def unpack(self, returned: Any) -> tuple[Any, ...]:
        count = len(self.results)
        return tuple(returned) if count > 1 else (returned,) * count

    def _refuse(self, reason: str) -> NoReturn:
        raise TypeError(f"{self.kernel.__qualname__} cannot be a PyTorch operator: {reason}")

    def _check_traceable(self, side_effects: bool) -> None:
        if not self.results and not self.written and not side_effects:
            self._refuse(
                "it has no result and changes no input, so a compiler would drop it; register it "
                "with side_effects=True"
            )
        for name, result in self.results.items():
            if self.written and result.kind != "tensor":
                self._refuse(
                    f"it changes {self.written[0]} and its result {name} is no single tensor, "
                    "which torch.compile cannot trace together"
                )
        tensors = [each for each in self.inputs.values() if each.kind in TENSORS]
        if all(each.optional for each in tensors) and any(t.kind != "tensor" for t in tensors):
            self._refuse("PyTorch does not dispatch on an optional list, so require some tensor")

    def _arguments(self) -> list[str]:
        positional: list[str] = []
        by_name: list[str] = []
        for index, parameter in enumerate(self.description.parameters):
            types = self.types[parameter.name]
            if not parameter.output:
                text = self._input(parameter, types, index)
                (by_name if parameter.keyword_only else positional).append(text)
            elif parameter.name in self.filled:
                by_name.append(f"{_type_name(types).format(f'(a{index}!)')} {parameter.name}")
            elif types[0].optional:
                self._defaults[parameter.name] = False
                by_name.append(f"bool {parameter.name}=False")
        return [*positional, "*", *by_name] if by_name else positional

    def _input(self, parameter: Parameter, types: list[Type], index: int) -> str:
        name, type_, default = parameter.name, types[0], parameter.default
        text = _type_name(types).format(f"(a{index}!)" if type_.writable else "")
        if parameter.required:
            return f"{text}{'?' * type_.optional} {name}"
        if default is not None and type_.kind == "dtype":
            default = torch_dtype(default)
        self._defaults[name] = default
        if literal := _literal(default, text):
            return f"{text}{'?' * type_.optional} {name}={literal}"
        if type_.optional:
            self._refuse(f"a schema cannot spell the default of {name}, and None is taken")
        self._unspelled[name] = default
        return f"{text}? {name}=None"

    def _returns(self) -> list[str]:
        returns = []
        for name in self.results:
            types = self.types[name]
            if all(name != each.name for each in self.description.parameters):
                self._check_returned(name, types)
            # Tracing takes no `Tensor?` from an operator that changes an input. There, as in
            # PyTorch's own operators, an absent one is None without being marked so.
            optional = types[0].optional and not self.written
            # A float or a bool cannot be symbolic, but a Scalar can.
            text = _type_name(types).format("")
            text = "Scalar" if text in ("float", "bool") else text
            returns.append(f"{text}{'?' * optional} {name}")
        return returns

    def _check_returned(self, name: str, types: list[Type]) -> None:
        """Tracing can leave a number or a size open, and nothing else."""
        if len({each.kind == "tensor" for each in types}) > 1:
            self._refuse(f"only some overloads return {name} as a tensor")
        for each in types:
            if each.optional or each.kind not in ("tensor", "int", "float", "bool"):
                kind = f"{'optional ' * each.optional}{each.kind.replace('_', ' ')}"
                self._refuse(f"the returned {kind} is unknown until it runs, so cannot be traced")
            if each.kind == "tensor" and (each.rank is None or each.dtype is None):
                self._refuse(
                    f"the rank or dtype of the returned {name} is unknown until it runs; return "
                    "a Tensor<T, Rank>, or declare an output after '->'"
                )


def _type_name(types: list[Type]) -> str:
    kind = types[0].kind
    if any(each.kind != kind for each in types):
        return "Scalar[]" if kind.endswith("_list") else "Scalar"
    # A SymInt is signed.
    is_wide = kind in ("int", "int_list") and any(each.dtype == "uint64" for each in types)
    return _TYPE_NAMES[kind].replace("SymInt", "Scalar" if is_wide else "SymInt")


def _literal(value: object, type_name: str) -> str | None:
    """A default as a schema spells it, if it can."""
    match value:
        case float() if not math.isfinite(value):
            return None
        case int() if type_name == "float":
            return repr(float(value))
        case None | int() | float():
            return repr(value)
        case tuple() if type_name != "Scalar[]":
            items = [_literal(each, type_name.removesuffix("[]")) or "" for each in value]
            return f"[{', '.join(items)}]" if all(items) else None
        case str() if re.fullmatch(r"[\w+./-]*", value, re.ASCII):
            return f'"{value}"'
    return None


def _bytes_of(tensor: torch.Tensor) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _has_type(value: object, type_: Type) -> bool:
    if not isinstance(value, torch.Tensor):
        return True
    if type_.layout == "column_major":
        value = value.permute(list(reversed(range(value.ndim))))
    return (
        type_.dtype in (None, value.dtype)
        and type_.rank in (None, value.ndim)
        and type_.on_device == value.is_cuda
        and (type_.layout in ("strided", "unit_stride") or value.is_contiguous())
    )

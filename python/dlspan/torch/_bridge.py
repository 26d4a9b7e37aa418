"""A kernel's own call, made through its operator. Dynamo traces all but the constructor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dlspan._broadcast import number_rules
from dlspan._core import Kernel
from dlspan._native import Options
from dlspan._signature import TENSORS, result_type
from dlspan._types import DType
from dlspan.torch._numbers import NUMBERS, to_tensor
from dlspan.torch._register import operator_for
from dlspan.torch._schema import torch_dtype


class Bridge:
    """Raises a TypeError if the kernel cannot be an operator."""

    def __init__(self, kernel: Kernel, options: Options) -> None:
        self.operator = operator = operator_for(kernel, options)
        self.overload = operator.overload
        schema = operator.definition.schema
        description = schema.description
        self.name = kernel.__name__
        self.inputs = tuple(schema.inputs)
        self.tensors = tuple(name for name, each in schema.inputs.items() if each.kind in TENSORS)
        self.dtypes = tuple(name for name, each in schema.inputs.items() if each.kind == "dtype")
        outputs = [each.name for each in description.parameters if each.output]
        self.outputs = tuple((name, schema.results[name].optional) for name in outputs)
        self.result_count = len(schema.results)
        fields = description.result_names
        self.result_type = result_type(self.name, fields) if fields else None
        self.returns_tuple = bool(fields) or description.overloads[0].returns_tuple
        self.numbers = number_rules(kernel, _dtype_or_name)
        # The keywords that mean the same to the kernel and to the operator, if all else does.
        self.plain_keywords = None if self.dtypes else frozenset(self.inputs)

    def takes(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the tensors and the results of this call are all PyTorch's."""
        given = dict(zip(self.inputs, args, strict=False)) | kwargs
        found = []
        for name in (*self.tensors, *(name for name, _ in self.outputs)):
            value = given.get(name)
            if self.is_number(name, value):
                continue
            if value is not None and not isinstance(value, bool):
                found += list(value) if isinstance(value, (list, tuple)) else [value]
        like = kwargs.get("like")
        if like is None and not found:
            return False
        if like is not None and not _is_torch(like):
            return False
        return all(isinstance(each, (torch.Tensor, torch.fx.Proxy)) for each in found)

    def is_number(self, name: str, value: object) -> bool:
        """Whether it is one that stands for a tensor."""
        return name in self.numbers and isinstance(value, NUMBERS)

    def without_numbers(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The same arguments, with a tensor for each number that stands for one."""
        for name, rule in self.numbers.items():
            index = rule[1]
            value = args[index] if index < len(args) else kwargs.get(name)
            if not isinstance(value, NUMBERS):
                continue
            inputs = [*args, *(kwargs.get(each) for each in self.inputs[len(args) :])]
            tensor = to_tensor(rule, value, inputs[: len(self.inputs)])
            if index < len(args):
                args = [*args[:index], tensor, *args[index + 1 :]]
            else:
                kwargs = {**kwargs, name: tensor}
        return args, kwargs

    def call(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        to_dtype: Callable[[object], torch.dtype] = torch_dtype,
    ) -> Any:
        args, kwargs = list(args), {key: each for key, each in kwargs.items() if key != "like"}
        for name in self.dtypes:
            index = self.inputs.index(name)
            if index < len(args) and args[index] is not None:
                args[index] = to_dtype(args[index])
            elif kwargs.get(name) is not None:
                kwargs[name] = to_dtype(kwargs[name])
        targets = []
        for name, is_optional in self.outputs:
            target = kwargs.pop(name, None)
            if is_optional and target is not None and target is not False:
                kwargs[name] = True
            targets.append(None if is_optional and isinstance(target, bool) else target)
        args, kwargs = self.without_numbers(args, kwargs)
        returned = self.overload(*args, **kwargs)
        count = self.result_count
        results = [returned] if count == 1 else [returned[i] for i in range(count)]
        for index, target in enumerate(targets):
            if target is not None:
                self.fill(self.outputs[index][0], target, results[index])
                results[index] = target
        return self.pack(results) if self.returns_tuple else results[0] if count else None

    def pack(self, results: Sequence[Any]) -> Any:
        return tuple(results) if self.result_type is None else self.result_type(*results)

    def fill(self, name: str, target: Any, result: Any) -> None:
        """An operator allocates its outputs, so one that was given is assigned afterwards."""
        if isinstance(result, (list, tuple)):
            if not isinstance(target, (list, tuple)) or len(target) != len(result):
                raise ValueError(f"{self.name}(): {name} must be a list of {len(result)} tensors")
            for index, each in enumerate(result):
                self.fill(f"{name}[{index}]", target[index], each)
        elif not isinstance(target, torch.Tensor) or target.dtype != result.dtype:
            raise TypeError(f"{self.name}(): {name} must be a tensor of dtype {result.dtype}")
        elif target.shape != result.shape or target.device != result.device:
            raise ValueError(f"{self.name}(): {name} has not the shape or the device of the output")
        else:
            target.copy_(result)


def _dtype_or_name(dtype: DType) -> object:
    """An overload may have a dtype that PyTorch lacks."""
    return getattr(torch, dtype.name, dtype.name)


def _is_torch(like: object) -> bool:
    if isinstance(like, str):
        return like == "torch"
    return (
        issubclass(like, torch.Tensor) if isinstance(like, type) else isinstance(like, torch.Tensor)
    )

"""Recording a call that has no gradient, so that a backward pass through it raises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dlspan._core import Kernel, view
from dlspan._kernel.options import objection
from dlspan._kernel.signature import TENSORS
from dlspan.torch._exchange import has_tangent
from dlspan.torch._no_gradient import (
    check_writable,
    is_inexact,
    lacks_gradient,
    mark,
    node_without_gradient,
)
from dlspan.torch._operands import tensors_in
from dlspan.torch._schema import map_tensors

OR_DETACH = "or else detach its inputs, or call it under torch.no_grad()"


class Opaque:
    """It holds no reference to the kernel."""

    def __init__(self, kernel: Kernel, has_backward: bool, is_operator: bool) -> None:
        description = kernel._description
        self.name, self.is_traceable = kernel.__qualname__, kernel._traceable is not None
        self.is_operator, self.is_declared = is_operator, kernel._declaration is not None
        self.names = [each.name for each in description.parameters]
        pairs = list(zip(description.parameters, description.overloads[0].parameters, strict=True))
        self.written = [
            each.name for each, type_ in pairs if type_.writable and type_.kind in TENSORS
        ]
        self.changes_input = any(each.name in self.written and not each.output for each, _ in pairs)
        reason = "it has no backward; name one with dlspan::backward or dlspan.torch.register"
        if has_backward:
            reason = (
                "its backward serves only a call that an operator could make, with no output given"
            )
        elif self.changes_input:
            reason = "it changes an input, so it cannot have a backward; write to an output instead"
        elif objection(kernel):
            reason = f"{objection(kernel)}; wrap the call in a torch.autograd.Function"
        self.why = f"{self.name} has no gradient: {reason}, {OR_DETACH}"
        self.apply = node_without_gradient(kernel.__name__, self.why, is_operator)

        types = [t for each in description.overloads for t in each.parameters if t.writable]
        types += [t for each in description.overloads for t in each.results]
        # A wrapped function may return anything where its signature is silent.
        is_silent = kernel.path is None and not description.overloads[0].results
        is_open = is_silent or any(t.kind == "untyped" for t in types)
        dtypes = [t.dtype for t in types if t.kind in TENSORS]
        returned = {t.kind for each in description.overloads for t in each.results}
        lists = returned | {type_.kind for _, type_ in pairs}
        self.is_simple = not (is_open or self.changes_input or "tensor_list" in lists)
        """Whether `apply` alone records a call that is given no output."""
        self.may_carry_gradient = is_open or not all(d and _is_exact(d) for d in dtypes)

    def record(self, run: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs = tensors_in([*args, *kwargs.values()] if kwargs else args)
        written: list[torch.Tensor] = []
        if self.changes_input or kwargs:
            given = dict(zip(self.names, args, strict=False)) | kwargs
            written = self._tensors([given.get(name) for name in self.written])
            result = self._write(run, given, written, inputs) if written else run(*args, **kwargs)
        else:
            result = run(*args)
        if type(result) is torch.Tensor:
            made = [result]
        elif kwargs.get("like") is None or self.is_declared:
            made = self._tensors([result])
        else:  # Another framework's results were asked for, as with `detach().numpy()`.
            made = tensors_in(result if isinstance(result, tuple) else [result])
        if written:
            old = set(map(id, written))
            made = [each for each in made if id(each) not in old]
        mark(self.apply, self.why, [each for each in made if is_inexact(each)], written, inputs)
        return result

    def _write(self, run: Any, given: dict[str, Any], written: Any, inputs: Any) -> Any:
        # Unless its kernel is traceable, a call refuses to overwrite what has a gradient so far.
        has_gradient = (
            has_tangent(t) or (t.requires_grad and not lacks_gradient(t)) for t in written
        )
        if not self.is_traceable and any(has_gradient):
            return run(**given)
        check_writable(self.name, self.why, written, inputs)
        if self.is_operator:
            return run(**given)
        # With grad mode on, so that the kernel cannot keep a tensor that is being recorded.
        aliases = {id(each): each.detach() for each in written if each.requires_grad}
        swapped = {
            name: map_tensors(lambda each: aliases.get(id(each), each), given[name])
            for name in given.keys() & self.written
        }
        originals = {id(each): given[name] for name, each in swapped.items()}
        result = run(**given | swapped)
        if not isinstance(result, tuple):
            return originals.get(id(result), result)
        return tuple.__new__(type(result), [originals.get(id(each), each) for each in result])

    def _tensors(self, values: Sequence[Any]) -> list[torch.Tensor]:
        """It refuses another framework's, if that would lose a gradient."""
        found = []
        for each in values:
            if isinstance(each, torch.Tensor):
                found.append(each)
            elif isinstance(each, list | tuple):
                found += self._tensors(each)
            elif hasattr(each, "__dlpack__") and not _is_exact(view(each).dtype):
                raise TypeError(
                    f"autograd cannot record {self.name}(): its tensors and its results must all "
                    f"be PyTorch's; {OR_DETACH}"
                )
        return found


def _is_exact(dtype: Any) -> bool:
    return bool(dtype.name.startswith(("int", "uint", "bool")))

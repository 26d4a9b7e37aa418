"""Matches a backward kernel to its forward kernel by name, for any framework."""

from __future__ import annotations

from typing import Literal, NamedTuple, NoReturn

from dlspan._core import Kernel
from dlspan._signature import TENSORS, Type, inputs_of, results_of

_PREFIX = "grad_"


class Source(NamedTuple):
    """An input of the forward kernel, one of its results, or the gradient of one of its results."""

    role: Literal["input", "result", "gradient"]
    name: str


class Backward(NamedTuple):
    kernel: Kernel
    arguments: dict[str, Source]
    """What to pass, by keyword. Any other parameter keeps its default."""
    gradients: dict[str, str]
    """For each result in order, by its name, the forward input whose gradient it is."""


def bind_backward(forward: Kernel, backward: Kernel) -> Backward:
    """Raises a TypeError that says why, if `backward` cannot be the backward of `forward`."""
    if not isinstance(backward, Kernel):
        raise TypeError(f"backward must be a dlspan.Kernel, not {type(backward).__name__}")

    def refuse(reason: str) -> NoReturn:
        raise TypeError(
            f"{backward.__name__} cannot be the backward of {forward.__name__}: {reason}"
        )

    for kernel in (forward, backward):
        for name, type_ in inputs_of(kernel).items():
            if type_.writable:
                refuse(f"{kernel.__name__} changes its input {name} in place")

    offered = _offered(forward)
    parameters = {each.name: each for each in backward._description.parameters}
    arguments = {}
    for name, wanted in inputs_of(backward).items():
        if name not in offered:
            if parameters[name].required or name.startswith(_PREFIX):
                refuse(f"it takes {name}, which is none of {', '.join(offered)}")
            continue
        arguments[name], given = offered[name]
        if given.kind != wanted.kind:
            refuse(f"it takes {name} as {wanted.kind}, but would be given {given.kind}")
        if given.optional and not wanted.optional:
            refuse(f"{name} may be None, so it must be optional")
    if all(source.role != "gradient" for source in arguments.values()):
        refuse(f"it takes no {_PREFIX}<output>")

    inputs = {_PREFIX + name: each for name, each in inputs_of(forward).items()}
    inputs = {name: each for name, each in inputs.items() if each.kind in TENSORS}
    results = results_of(backward)
    if not results:
        refuse(f"it has no output {_PREFIX}<input>")
    for name, result in results.items():
        if name not in inputs:
            refuse(f"its output {name} is none of {', '.join(inputs)}")
        if result.kind != inputs[name].kind:
            refuse(f"its output {name} is {result.kind}, but the input is {inputs[name].kind}")
    return Backward(backward, arguments, {name: name.removeprefix(_PREFIX) for name in results})


def _offered(forward: Kernel) -> dict[str, tuple[Source, Type]]:
    """Everything that a backward kernel may take, by the name that it must use."""
    results = results_of(forward)
    offered = {name: (Source("input", name), each) for name, each in inputs_of(forward).items()}
    offered |= {name: (Source("result", name), each) for name, each in results.items()}
    for name, each in results.items():
        if each.kind not in TENSORS:
            continue
        if _PREFIX + name in offered:
            raise TypeError(
                f"{forward.__name__} cannot have a backward: {_PREFIX + name} would name both "
                f"its own parameter and the gradient of {name}"
            )
        offered[_PREFIX + name] = Source("gradient", name), each
    return offered

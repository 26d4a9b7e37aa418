"""Defining an operator, and choosing its name."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import hashlib
import inspect
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload

from dlspan._backward import bind_backward
from dlspan._core import Kernel, __version__
from dlspan.torch._autograd import Autograd, Derivative
from dlspan.torch._fake import fake
from dlspan.torch._schema import Schema

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
# By operator name: what it runs, and the library whose end would undefine it.
_registered: dict[str, tuple[object, torch.library.Library]] = {}


def register(
    kernel: Kernel, backward: Kernel | None = None, *, name: str | None = None
) -> OpOverload:
    """Makes a PyTorch operator of a kernel. The same arguments give the same operator again.

    Args:
        kernel: its signature gives the schema, the mutation marks and the fake implementation.
        backward: takes, by name, any of the kernel's inputs, its outputs and `grad_<output>`, and
            has the outputs `grad_<input>`. Without one, a backward pass raises.
        name: "namespace::name". By default it is the kernel's own with a suffix, in `dlspan`.

    Raises:
        TypeError: PyTorch cannot express the kernel, or `backward` does not fit it.
        ValueError: `name` is malformed, or belongs to another kernel.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"expected a dlspan.Kernel, got {type(kernel).__name__}")
    if name is not None and not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"an operator's name looks like 'namespace::name', not {name!r}")
    derivative = None
    if backward is not None:
        derivative = Derivative(
            bind_backward(kernel, backward), Schema(backward), register(backward)
        )
    schema = Schema(kernel)
    backward_name = derivative.operator.name() if derivative else ""
    identity = schema.description.address, backward_name
    with _lock:
        for each in _default_names(schema, backward_name) if name is None else [name]:
            if each not in _registered:
                _registered[each] = identity, _define(each, schema, derivative)
            if _registered[each][0] == identity:
                return _lookup(each)
    raise ValueError(f"{name} is registered already, with another kernel or backward")


def _default_names(schema: Schema, backward_name: str) -> Iterator[str]:
    """Disk caches of compiled graphs know an operator by name, so it covers all they rest on."""
    facts = __version__, schema.kernel.path, schema.description._replace(address=0), backward_name
    name = (
        f"dlspan::{schema.kernel.__name__}_{hashlib.sha256(repr(facts).encode()).hexdigest()[:8]}"
    )
    yield name
    yield from (f"{name}_{count}" for count in itertools.count(2))


def _define(name: str, schema: Schema, derivative: Derivative | None) -> torch.library.Library:
    namespace, short = name.split("::")
    library = torch.library.Library(namespace, "FRAGMENT")
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    library.define(short + schema.text, tags=tags)
    implementation = schema.implementation()
    autograd = Autograd(_lookup(name), schema, implementation, derivative)
    for function in (implementation, Autograd.dispatch):
        _hide_from_dynamo(function)
    library.impl(short, implementation, "CompositeExplicitAutograd")
    library.impl(short, autograd.dispatch, "Autograd", with_keyset=True)
    torch.library.register_fake(name, functools.partial(fake, schema), lib=library)
    return library


def _lookup(name: str) -> OpOverload:
    namespace, short = name.split("::")
    operator: OpOverload = getattr(getattr(torch.ops, namespace), short).default
    return operator


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    """After a graph break Dynamo would compile it, and `torch.compiler.disable` is slow."""
    if inspect.isfunction(function):
        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(
            function.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )

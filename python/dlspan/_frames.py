"""Keeping Dynamo out of dlspan's own Python.

A call that breaks the graph runs with Dynamo watching, which would compile every helper that the
extension calls. `torch.compiler.disable` is slow, and imports Dynamo.
"""

import collections
import contextlib
import importlib
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_waiting: collections.deque[CodeType] = collections.deque()


def hide_from_dynamo(function: _Function) -> _Function:
    """Covers all that the function calls too. Dynamo can still trace into it."""
    plain = getattr(function, "__func__", function)
    if isinstance(plain, FunctionType):
        _waiting.append(plain.__code__)
    hide_waiting()
    return function


def hide_waiting() -> None:
    """Catches up with the functions that were to be hidden before PyTorch was imported."""
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    if frames is None or not hasattr(frames, "_FrameAction"):
        return
    skip = frames._FrameAction.SKIP
    with contextlib.suppress(IndexError):
        while True:
            frames.set_code_exec_strategy(_waiting.pop(), frames._FrameExecStrategy(skip, skip))


def import_hidden(name: str) -> ModuleType:
    """How the extension imports a module of helpers."""
    module = hide_from_dynamo(_import)(name)
    for member in _own(module, name):
        for function in _own(member, name) if isinstance(member, type) else [member]:
            hide_from_dynamo(function)
    return module


def _import(name: str) -> ModuleType:
    return importlib.import_module(name)


def _own(namespace: object, module: str) -> list[Any]:
    members = [getattr(each, "__wrapped__", each) for each in list(vars(namespace).values())]
    defined = [each for each in members if isinstance(each, type | FunctionType)]
    return [each for each in defined if each.__module__ == module]

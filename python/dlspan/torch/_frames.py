"""Keeping Dynamo out of dlspan's own Python."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame

_Function = TypeVar("_Function", bound=Callable[..., Any])


def hide_from_dynamo(function: _Function) -> _Function:
    """After a graph break Dynamo would compile it, and `torch.compiler.disable` is slow."""
    plain = getattr(function, "__func__", function)
    if inspect.isfunction(plain):
        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(plain.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function

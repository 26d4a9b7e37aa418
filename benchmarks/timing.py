"""Checks a case's contenders, then times them in short interleaved rounds and keeps the minima."""

import faulthandler
import functools
import gc
import math
import multiprocessing
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

from .case import Call, Case, Result, Trial

ROUND_NS = 200_000
UNROLL = 10
LONG_CALL_NS = 10_000


@dataclass(frozen=True)
class Effort:
    """A case is timed until it has had both of these."""

    seconds: float
    rounds: int
    #: The seconds after which a case in a process of its own is taken to hang.
    limit: float | None = None


FULL = Effort(seconds=1.5, rounds=5)
QUICK = Effort(seconds=0.15, rounds=1)


def measure(case: Case, effort: Effort) -> Result:
    if not case.environment:
        return _measure_here(case, effort)
    with mock.patch.dict(os.environ, _variables(case)):
        if case.process:
            return _shared_process(case.process).submit(_measure_apart, case, effort).result()
        with _new_process() as child:
            return child.submit(_measure_apart, case, effort).result()


def _variables(case: Case) -> dict[str, str]:
    return {k: str(value()) if callable(value) else value for k, value in case.environment.items()}


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@functools.lru_cache(maxsize=1)
def _shared_process(name: str) -> ProcessPoolExecutor:
    return _new_process()


def _measure_apart(case: Case, effort: Effort) -> Result:
    """A crash or a hang leaves a traceback, and costs only the cases of this process."""
    faulthandler.enable()
    if effort.limit:
        faulthandler.dump_traceback_later(effort.limit, exit=True)
    return _measure_here(case, effort)


def _measure_here(case: Case, effort: Effort) -> Result:
    trial = case.prepare()
    with trial.context():
        _check(trial)
        effort = replace(effort, seconds=min(effort.seconds, case.seconds))
        return Result(case, _nanoseconds(trial, effort))


def _check(trial: Trial) -> None:
    for name, call in trial.calls.items():
        try:
            trial.check(call)
        except Exception as error:
            error.add_note(f"while checking the answer of {name}")
            raise


def _nanoseconds(trial: Trial, effort: Effort) -> dict[str, float]:
    timers = [(name, _timer(call, trial.stopwatch)) for name, call in trial.calls.items()]
    best = dict.fromkeys(trial.calls, math.inf)
    order = random.Random(0)
    deadline = time.monotonic() + effort.seconds
    rounds = 0
    gc.disable()
    try:
        while rounds < effort.rounds or time.monotonic() < deadline:
            # In a fixed order each would always inherit the caches of the same neighbour.
            order.shuffle(timers)
            for name, timer in timers:
                best[name] = min(best[name], timer(best[name]))
                trial.drain()
            rounds += 1
    finally:
        gc.enable()
    return {name: best[name] / call.items for name, call in trial.calls.items()}


def _timer(call: Call, stopwatch: Callable[[Call], float] | None) -> Callable[[float], float]:
    """Returns a function from an estimate of a call's nanoseconds to one round's measurement."""
    if stopwatch:
        return lambda _: stopwatch(call)
    plain = _loop(call, 1)
    unrolled = _loop(call, UNROLL)

    def run_round(estimate: float) -> float:
        # A fresh argument serves one call, so its loop cannot be unrolled.
        loop, width = (plain, 1) if call.fresh or estimate > LONG_CALL_NS else (unrolled, UNROLL)
        steps = max(1, int(ROUND_NS / estimate / width))
        firsts = [call.fresh() for _ in range(steps)] if call.fresh else [None] * steps
        return loop(firsts, call.function, *call.args, *call.keywords.values()) / (steps * width)

    return run_round


def _loop(call: Call, width: int) -> Callable[..., int]:
    """Writes the loop that a user would, all in locals: `f(*args)` takes another path in CPython.

    Each contender gets its own code, which the interpreter specialises for it alone.
    """
    positional = [f"arg{i}" for i in range(len(call.args))]
    arguments = ["first"] if call.fresh else []
    arguments += [*positional, *(f"{name}=_{name}" for name in call.keywords)]
    parameters = ["firsts", "function", *positional, *(f"_{name}" for name in call.keywords)]
    callee = f"function.{call.method}" if call.method else "function"
    statement = f"{callee}({', '.join(arguments)})"
    if call.attribute:
        statement = " = ".join([f"function.{call.attribute}", *positional])
    body = "; ".join([statement] * width)
    scope: dict[str, Any] = {"clock": time.perf_counter_ns}
    exec(
        f"def loop({', '.join(parameters)}):\n"
        "    start = clock()\n"
        f"    for first in firsts: {body}\n"
        "    return clock() - start\n",
        scope,
    )
    loop: Callable[..., int] = scope["loop"]
    return loop

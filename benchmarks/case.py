"""The vocabulary in which a topic declares what to time."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

OURS = "dlspan"
#: The same, releasing the GIL as it does unless it is told otherwise.
DEFAULT = "dlspan by default"
FLOOR = "C"


class Skip(Exception):
    """A case cannot run here, for the reason given."""


@dataclass(frozen=True)
class Call:
    """One contender's way to do a case's job: `function(*args, **keywords)`."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    #: Makes a new first argument for each call, off the clock.
    fresh: Callable[[], Any] | None = None
    #: The time of a call is divided by this.
    items: int = 1
    #: If set, `function` is an object, and each call looks this method up on it.
    method: str = ""
    #: If set, `function` is an object, and each call gets this attribute, or sets it to `args[0]`.
    attribute: str = ""

    def __call__(self, *first: Any) -> Any:
        if self.attribute:
            return (setattr if self.args else getattr)(self.function, self.attribute, *self.args)
        function = getattr(self.function, self.method) if self.method else self.function
        return function(*first, *self.args, **self.keywords)


@dataclass(frozen=True)
class Trial:
    """A case's contenders by name, and a check that runs one and raises if its answer is wrong."""

    calls: Mapping[str, Call]
    check: Callable[[Call], None]
    #: Waits, off the clock, for the work that a round has queued.
    drain: Callable[[], object] = lambda: None
    #: Makes the context, such as autocast, in which the calls are checked and timed.
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    #: Gives the nanoseconds of a call by another clock than the host's.
    stopwatch: Callable[[Call], float] | None = None


@dataclass(frozen=True)
class Target:
    """dlspan is `speedup` times as fast as the fastest of `rivals`. None asks only the ratio."""

    speedup: float | None
    rivals: Sequence[str]
    #: In place of a speed-up, the most nanoseconds that dlspan may take beyond its rival.
    allowance: float | None = None


def faster(speedup: float, *rivals: str) -> Target:
    return Target(speedup, rivals)


def within(factor: float, *rivals: str) -> Target:
    """dlspan takes at most `factor` times as long."""
    return Target(1 / factor, rivals)


def adds_at_most(nanoseconds: float, *rivals: str) -> Target:
    return Target(None, rivals, nanoseconds)


def versus(*rivals: str) -> Target:
    return Target(None, rivals)


@dataclass(frozen=True)
class Case:
    """A row of a table. `prepare` builds what it needs, and runs only if the case is chosen."""

    title: str
    prepare: Callable[[], Trial]
    targets: Sequence[Target]
    #: Whether the chart shows it.
    headline: bool = False
    #: Variables to set before any import. With some, the whole case runs in a process of its own.
    #: A function is called for its value, so that it can build what it names.
    environment: Mapping[str, str | Callable[[], object]] = field(default_factory=dict)
    #: Consecutive cases that give the same name share that process.
    process: str = ""
    #: The most seconds to spend on rounds, for times that hardly vary.
    seconds: float = math.inf
    #: Whether the table shows the items in a nanosecond, in place of the time of one.
    as_rate: bool = False


@dataclass(frozen=True)
class Result:
    case: Case
    nanoseconds: Mapping[str, float]

    def speedup(self, target: Target) -> tuple[float, str]:
        """How many times as fast as the target's fastest rival dlspan is, and that rival."""
        rival = min(self.nanoseconds.keys() & target.rivals, key=self.nanoseconds.__getitem__)
        return self.nanoseconds[rival] / self.nanoseconds[OURS], rival

"""Binds a signature's extents as a call does, but on sizes that may be symbolic.

A relation between sizes becomes a guard or a deferred assertion. Nothing asks for a size's value,
which would tie a compiled graph to it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from dlspan._signature import Equation, Plan, Rule, Step

Size: TypeAlias = Any  # an int or a torch.SymInt

_OPERATIONS: dict[str, Callable[[Size, Size], Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


class Extents:
    """What is known of one call's extents. A `label` names an argument in a ValueError."""

    def __init__(self, kernel_name: str, plan: Plan) -> None:
        self._kernel_name = kernel_name
        self._plan = plan
        self.slots: list[Size | None] = list(plan.initial_slots)
        self._groups: list[Sequence[Size] | None] = [None] * len(plan.group_names)

    def require(self, condition: Any, problem: str) -> None:
        torch._check_value(condition, lambda: f"{self._kernel_name}(): {problem}")

    def forget_locals(self) -> None:
        slot, group = self._plan.first_local_slot, self._plan.first_local_group
        self.slots[slot:] = self._plan.initial_slots[slot:]
        self._groups[group:] = [None] * len(self._groups[group:])

    def bind_slot(self, slot: int, size: Size, label: str) -> None:
        if (known := self.slots[slot]) is None:
            self.slots[slot] = size
        else:
            name = self._plan.slot_names[slot]
            self.require(size == known, f"{label} has {size} for {name}, which is {known}")

    def bind_group(self, group: int, sizes: Sequence[Size], label: str) -> None:
        if (known := self._groups[group]) is None:
            self._groups[group] = sizes
            return
        name = self._plan.group_names[group]
        problem = f"{label} has {tuple(sizes)} for {name}, which is {tuple(known)}"
        self.require(len(sizes) == len(known), problem)
        for size, expected in zip(sizes, known, strict=True):
            self.require(size == expected, problem)

    def bind_shape(self, rule: Rule, shape: Sequence[Size], label: str) -> None:
        grouped = len(shape) - len(rule.slots)
        fits = grouped == 0 if rule.group is None else grouped >= 0
        self.require(fits, f"{label} cannot have rank {len(shape)}")
        end = rule.leading + grouped
        for slot, size in zip(rule.slots, [*shape[: rule.leading], *shape[end:]], strict=True):
            self.bind_slot(slot, size, label)
        if rule.group is not None:
            self.bind_group(rule.group, shape[rule.leading : end], label)

    def shape(self, rule: Rule, label: str) -> list[Size]:
        """The shape of an output."""
        shape: list[Size] = [self.slots[slot] for slot in rule.slots]
        if rule.group is not None:
            shape[rule.leading : rule.leading] = self._groups[rule.group] or ()
        self.require(all(size is not None for size in shape), f"no input determines {label}")
        for size in shape:
            self.require(size >= 0, f"{label} has the negative extent {size}")
        return shape

    def solve(self, equations: Sequence[Equation]) -> None:
        """Takes the plan's steps. Only 0 / 0 can leave a name for a later equation to find."""
        unbound = sum(each is None for each in self.slots)
        taken = [self._take(step, each.slot) for each in equations for step in each.steps]
        if not all(taken) and sum(each is None for each in self.slots) < unbound:
            self.solve(equations)

    def _take(self, step: Step, slot: int) -> bool:
        """False if it met 0 / 0. `slot` is that of the whole expression."""
        a, b, known = self.slots[step.left], self.slots[step.right], self.slots[step.result]
        solves = step.role != "evaluates"
        if a is None or b is None or (solves and known is not None):
            return True
        names = self._plan.slot_names
        problem = f"{names[slot]} cannot be {self.slots[slot]}"
        if step.operation in _OPERATIONS:
            value = _OPERATIONS[step.operation](a, b)
        elif solves:
            if guard_or_false(b == 0):
                self.require(a == 0, problem)
                return False
            value = a // b  # A later step multiplies it back.
        else:
            value = self._divide(a, b, step.operation == "cdiv", names[step.result])
        if known is None:
            self.slots[step.result] = value
        else:
            self.require(value == known, problem)
        if step.role == "solves_name":
            self.require(value >= 0, problem)
        return True

    def _divide(self, a: Size, b: Size, rounds_up: bool, text: str) -> Size:
        if guard_or_false(b < 0):
            a, b = -a, -b
        self.require(b > 0, f"{text} divides by zero")
        if rounds_up:
            return (a + b - 1) // b
        self.require(a % b == 0, f"{text} leaves a remainder: {a} / {b}")
        return a // b

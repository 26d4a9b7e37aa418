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

from dlspan._signature import Equation, Expression, Plan, Rule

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
        """An equation that waits for a name gets another turn whenever some other is solved."""
        waiting = [each for each in equations if not self._solve(each)]
        if 0 < len(waiting) < len(equations):
            self.solve(waiting)

    def _solve(self, equation: Equation) -> bool:
        expression, target = equation.expression, self.slots[equation.slot]
        if target is not None and self._evaluate(expression) is None:
            self._invert(expression, target)
        value = self._evaluate(expression)
        if value is None:
            return False
        if target is None:
            self.slots[equation.slot] = value
        else:
            self.require(value == target, f"{expression.text} cannot be {target}")
        return True

    def _evaluate(self, expression: Expression) -> Size | None:
        if expression.operation == "constant":
            return expression.value
        if expression.operation == "name":
            return self.slots[expression.value]
        a, b = map(self._evaluate, expression.operands)
        if a is None or b is None:
            return None
        if expression.operation in _OPERATIONS:
            return _OPERATIONS[expression.operation](a, b)
        if guard_or_false(b < 0):
            a, b = -a, -b
        self.require(b > 0, f"{expression.text} divides by zero")
        if expression.operation == "cdiv":
            return (a + b - 1) // b
        self.require(a % b == 0, f"{expression.text} leaves a remainder: {a} / {b}")
        return a // b

    def _invert(self, expression: Expression, target: Size) -> None:
        """Binds the one unknown name, if it can be found. The caller checks the solution."""
        operation, problem = expression.operation, f"{expression.text} cannot be {target}"
        if operation == "name":
            self.require(target >= 0, problem)
            self.slots[expression.value] = target
            return
        left, right = map(self._evaluate, expression.operands)
        known = right if left is None else left
        if known is None or operation not in ("+", "-", "*", "/"):
            return
        if operation == "+":
            target = target - known
        elif operation == "-":
            target = target + known if left is None else known - target
        elif operation == "/" and left is None:
            target = target * known
        else:
            product, factor = (target, known) if operation == "*" else (known, target)
            if guard_or_false(factor == 0):
                self.require(product == 0, problem)
                return
            target = product // factor
        self._invert(expression.operands[0 if left is None else 1], target)

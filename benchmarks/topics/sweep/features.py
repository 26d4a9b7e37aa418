"""The features of a kernel's call, each as a way to multiply `a` and `b`."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...arrays import Array

PEER = "peer"


class Has(enum.Flag):
    """What a feature allows, which a way of calling may need."""

    DEVICE = enum.auto()
    CPP = enum.auto()
    TORCH = enum.auto()
    #: JAX's arrays, which cannot be written.
    JAX = enum.auto()
    TRACING = enum.auto()
    MAPPING = enum.auto()
    GRADIENT = enum.auto()
    SHARDING = enum.auto()


NOTHING = Has(0)
ALL = ~NOTHING
UNTRAINED = ALL & ~Has.GRADIENT
DIRECT = Has.DEVICE | Has.CPP | Has.TORCH | Has.JAX


@dataclass(frozen=True)
class Feature:
    title: str
    #: Its name in the library. With a dot, it is a method of a new object.
    kernel: str
    has: Has = ALL
    #: Turns two matrices into the leading arguments. Arrays among them go to the framework.
    operands: Callable[[Array, Array], tuple[Any, ...]] = lambda a, b: (a, b)
    rest: tuple[object, ...] = ()
    #: The value `LAST` passes the last operand by that keyword.
    keywords: Mapping[str, object] = field(default_factory=dict)
    #: Makes the peer from the framework's product, and takes the operands.
    peer: Callable[[Any], Callable[..., Any]] = lambda multiply: multiply
    #: Whether the product is left in the last operand.
    writes: bool = False


LAST = object()


def _three(a: Array, b: Array) -> tuple[Array, ...]:
    return a, b, np.empty_like(a)


def _into(multiply: Any) -> Callable[..., Any]:
    return lambda a, b, y: multiply(a, b, out=y)


def _ignore(_: object) -> Any:
    return None


def _records(a: Array, b: Array) -> tuple[Array]:
    return (np.rec.fromarrays([a, b], names="a,b").view([("a", "f4"), ("b", "f4")], np.ndarray),)


FEATURES = [
    Feature("a new output", "plain"),
    Feature("a solved extent", "solved"),
    Feature("conditions", "conditions", ALL & ~Has.SHARDING),
    Feature("a broadcast row", "broadcast", ALL & ~Has.MAPPING, lambda a, b: (a, b[0])),
    Feature(
        "a number for a tensor", "broadcast", ALL & ~Has.MAPPING & ~Has.CPP, lambda a, b: (a, 0.5)
    ),
    Feature("transposes and `like`", "broadcast", operands=lambda a, b: (a.T, b.T)),
    Feature("one transposed input", "plain", operands=lambda a, b: (a, np.asfortranarray(b))),
    Feature("strided slices", "plain", operands=lambda a, b: (a[:, ::2], b[:, ::2])),
    Feature("keywords and defaults", "keywords", keywords={"rate": 0.5, "fused": False}),
    Feature("a choice, a string and a dtype", "words", rest=("exact", "name", "float32")),
    Feature("lists of numbers", "numbers", rest=([1, 2, 3], [0.5, 1.5])),
    Feature(
        "an optional tensor",
        "optional",
        UNTRAINED,
        _three,
        keywords={"mask": LAST},
        peer=lambda multiply: lambda a, b, mask: multiply(a, b),
    ),
    Feature("scratch", "scratch"),
    Feature("overloads", "overloads"),
    Feature("spans of `void`", "untyped"),
    Feature(
        "a converted dtype",
        "converts",
        ALL & ~Has.CPP & ~Has.DEVICE,
        lambda a, b: (a, (9 * b).astype("int16")),
    ),
    Feature(
        "a narrowed dtype",
        "converts",
        Has.TORCH | Has.TRACING | Has.MAPPING,
        lambda a, b: (a, (9 * b).astype("int32")),
    ),
    Feature(
        "two outputs",
        "twice",
        UNTRAINED & ~Has.CPP,
        keywords={"z": True},
        peer=lambda multiply: lambda a, b: (multiply(a, b), multiply(a, b)),
    ),
    Feature(
        "lists of tensors",
        "each",
        Has.DEVICE | Has.TORCH | Has.JAX | Has.TRACING,
        lambda a, b: (np.array_split(a, 3), np.array_split(b, 3)),
        peer=lambda multiply: lambda a, b: [multiply(*each) for each in zip(a, b, strict=True)],
    ),
    Feature(
        "a given output",
        "plain",
        Has.DEVICE | Has.TORCH,
        _three,
        keywords={"y": LAST},
        peer=_into,
        writes=True,
    ),
    Feature("a written input", "writes", Has.DEVICE | Has.TORCH, _three, peer=_into, writes=True),
    Feature("a returned tensor", "returned", DIRECT),
    Feature("an adopted vector", "adopted", DIRECT & ~Has.DEVICE),
    Feature(
        "a returned sum",
        "dot",
        Has.TORCH | Has.JAX,
        peer=lambda multiply: lambda a, b: float(multiply(a, b).sum()),
    ),
    Feature("a mask", "masked", UNTRAINED & ~Has.CPP & ~Has.DEVICE, lambda a, b: (a, b > 0.5)),
    Feature("a method", "Multiplier.multiply", DIRECT),
    Feature("a kept argument", "Keeper.multiply", Has.TORCH | Has.JAX),
    Feature(
        "a callback",
        "calls_back",
        DIRECT & ~Has.DEVICE,
        rest=(_ignore,),
        peer=lambda multiply: lambda a, b: _ignore(a[...]) or multiply(a, b),
    ),
    Feature(
        "records",
        "of_records",
        NOTHING,
        _records,
        peer=lambda multiply: lambda pairs: multiply(pairs["a"], pairs["b"]),
    ),
]

"""Strided copies

Nanoseconds an element (a call, for the tiny one) to fill a contiguous array on one thread, with
`copy_from`, `np.copyto` and `Tensor.copy_`. "C" is a `memcpy` of as many bytes. PyTorch has no
negative strides. The largest case takes 4 GB.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import dlspan

from ..arrays import Array
from ..case import FLOOR, OURS, Call, Case, Target, Trial, faster, within
from ..libraries import extension

#: From a multiple of the usual size to a source, and the shape that it fills.
Layout = Callable[[int], tuple[Array, tuple[int, ...]]]


def noise(dtype: str, *shape: int) -> Array:
    values = np.random.default_rng(0).integers(256, size=math.prod(shape), dtype=np.uint8)
    return values.astype(dtype, copy=False).reshape(shape)


def permuted(dtype: str, shape: tuple[int, ...], axes: tuple[int, ...], grow: int = 0) -> Layout:
    """A dense array with its axes reordered. A larger one is longer along axis `grow`."""

    def layout(scale: int) -> tuple[Array, tuple[int, ...]]:
        extents = [n * scale if axis == grow else n for axis, n in enumerate(shape)]
        source = noise(dtype, *extents).transpose(axes)
        return source, source.shape

    return layout


def stepped(step: int) -> Layout:
    def layout(scale: int) -> tuple[Array, tuple[int, ...]]:
        source = noise("float32", abs(step) * scale << 22)[::step]
        return source, source.shape

    return layout


def broadcast(rows: bool) -> Layout:
    def layout(scale: int) -> tuple[Array, tuple[int, ...]]:
        m, n = 2048 * scale, 2048
        return noise("float32", n) if rows else noise("float32", m, 1), (m, n)

    return layout


def copy(layout: Layout, scale: int = 1, *, per_element: bool = True) -> Trial:
    torch.set_num_threads(1)
    dlspan.set_num_threads(1)
    source, shape = layout(scale)
    expected = np.broadcast_to(source, shape).copy(order="C")
    target = np.empty_like(expected)

    def check(call: Call) -> None:
        target.fill(0)
        call()
        assert np.array_equal(target, expected)

    call = partial(Call, items=target.size if per_element else 1)
    calls = {
        OURS: call(dlspan.view(target).copy_from, [dlspan.view(source)]),
        "NumPy": call(np.copyto, [target, source]),
        FLOOR: call(extension("c_numpy").copy_bytes, [target, expected]),
    }
    if min(source.strides) >= 0:
        calls["PyTorch"] = call(torch.from_numpy(target).copy_, [torch.from_numpy(source)])
    return Trial(calls, check)


AHEAD = faster(1.5, "NumPy", "PyTorch")
LEVEL = within(1.05, "NumPy", "PyTorch")

LAYOUTS: list[tuple[str, Layout, Target]] = [
    *(
        (f"transpose {n}² {dtype}", permuted(dtype, (n, n), (1, 0)), AHEAD)
        for n in (3000, 4096)
        for dtype in ("uint8", "float32", "float64")
    ),
    ("1080p uint8 to planar", permuted("uint8", (1080, 1920, 3), (2, 0, 1)), AHEAD),
    ("1080p uint8 from planar", permuted("uint8", (3, 1080, 1920), (1, 2, 0), grow=1), AHEAD),
    ("NCHW to NHWC (32, 64, 56, 56)", permuted("float32", (32, 64, 56, 56), (0, 2, 3, 1)), AHEAD),
    ("contiguous", stepped(1), LEVEL),
    ("reversed", stepped(-1), within(1.05, "NumPy")),
    ("every second element", stepped(2), LEVEL),
    ("broadcast row", broadcast(rows=True), LEVEL),
    ("broadcast column", broadcast(rows=False), LEVEL),
]

CASES = [
    Case(f"{title}{suffix}", partial(copy, layout, scale), [target])
    for title, layout, target in LAYOUTS
    for scale, suffix in [(1, ""), (10, ", ten times the size")]
] + [
    Case(
        "tiny (4, 4) transpose",
        partial(copy, permuted("float32", (4, 4), (1, 0)), per_element=False),
        [LEVEL],
    )
]

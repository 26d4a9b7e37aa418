"""Making a call's operands agree about the mesh."""

# mypy: allow-untyped-calls

from __future__ import annotations

from typing import Any

import jax


def gather(array: Any) -> Any:
    """The whole array on each device of the mesh's explicit axes.

    XLA would gather it anyway. Saying so gives a gradient the sharding of its input.
    """
    is_whole = all(each is None for each in jax.typeof(array).sharding.spec)
    return array if is_whole else _reshard(array, jax.P())


def scatter_batch(array: Any, like: Any) -> Any:
    """The array with its first axis sharded as that of `like`, which is what vmap expects."""
    axes = jax.typeof(like).sharding.spec[0]
    return array if axes is None else _reshard(array, jax.P(axes))


def _reshard(array: Any, spec: Any) -> Any:
    # A tracer knows its mesh only in the abstract, which is not enough for an array.
    sharding = (jax.typeof(array) if isinstance(array, jax.core.Tracer) else array).sharding
    return jax.sharding.reshard(array, sharding.update(spec=spec))


def vary_together(operands: list[Any]) -> list[Any]:
    """Under shard_map, casts the operands to vary over the same mesh axes."""
    varying = [jax.typeof(each).manual_axis_type.varying for each in operands]
    union = frozenset().union(*varying)
    return [
        each if axes == union else jax.lax.pcast(each, tuple(sorted(union - axes)), to="varying")
        for each, axes in zip(operands, varying, strict=True)
    ]

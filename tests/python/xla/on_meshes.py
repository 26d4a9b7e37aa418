"""Compares a kernel with pure JAX on four devices, and prints how many comparisons it made."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import P
from jax.sharding import AxisType

import dlspan

X = np.linspace(-1, 1, 48, dtype="float32").reshape(4, 2, 6)
SPECS = P("i", "j"), P()


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def pure(x, w):
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


def grad(function):
    return jax.grad(lambda x, w: jnp.sin(x + function(x, w)).sum(), (0, 1))


def on_shards(function):
    return jax.shard_map(function, in_specs=SPECS, out_specs=SPECS[0])


TRANSFORMS = [
    grad,
    lambda f: jax.jit(grad(jax.vmap(f, (0, None)))),
    lambda f: jax.jit(jax.vmap(grad(f), (1, None))),
    on_shards,
    lambda f: jax.jit(grad(on_shards(f))),
]

library = dlspan.compile(Path("examples/rmsnorm/rmsnorm.cpp"))
kernels = [library.rmsnorm, dlspan.jax.register(library.rmsnorm)]
expected = {}
count = 0
for types in [(AxisType.Explicit,) * 2, (AxisType.Explicit, AxisType.Auto), (AxisType.Auto,) * 2]:
    with jax.set_mesh(jax.make_mesh((2, 2), ("i", "j"), axis_types=types)):
        arguments = [jax.device_put(*each) for each in zip((X, X[0, 0]), SPECS, strict=True)]
        for transform in TRANSFORMS:
            if transform not in expected:
                expected[transform] = jax.device_get(jax.jit(transform(pure))(*arguments))
            for kernel in kernels:
                ours = jax.device_get(transform(kernel)(*arguments))
                jax.tree.map(assert_close, ours, expected[transform])
                count += 1
print(count)

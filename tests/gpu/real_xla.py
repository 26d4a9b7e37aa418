"""What the tests have JAX do on a GPU. tests/standin/xla_imitation.py does it on the stand-in."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def _slow_copy(x):
    identity = jnp.eye(4096, dtype=x.dtype)
    return x * jax.lax.fori_loop(0, 100, lambda _, a: a @ a, identity)[0, 0]


class Xla(contextlib.AbstractContextManager):
    def __exit__(self, *_):
        pass

    def put(self, values, device=0):
        return jax.device_put(values, jax.devices("gpu")[device])

    def get(self, array):
        return np.asarray(array)

    def slow_copy(self, array):
        """It reads `array` late."""
        return _slow_copy(array)

    #: Overwrites the array's memory with -1, and returns that as a new array.
    donate = staticmethod(jax.jit(lambda x: 0 * x - 1, donate_argnums=0))

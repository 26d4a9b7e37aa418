"""Trains a small JAX model whose normalisation is the C++ kernel in rmsnorm.cpp."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import dlspan

Parameters = dict[str, jax.Array]

library = dlspan.compile(Path(__file__).with_name("rmsnorm.cpp"))
rmsnorm = dlspan.jax.register(library.rmsnorm)


def train(norm: Callable[[jax.Array, jax.Array], jax.Array], steps: int = 200) -> list[float]:
    """Fits a hidden layer to a smooth function, and returns the loss at each step."""
    random = np.random.default_rng(0)
    inputs = jnp.asarray(random.normal(size=(128, 4)))
    targets = jnp.sin(inputs[:, 0]) + inputs[:, 1] / 2
    parameters = {
        "hidden": jnp.asarray(random.normal(size=(4, 32)) / 2),
        "bias": jnp.asarray(random.normal(size=32)),
        "gain": jnp.ones(32),
        "output": jnp.zeros(32),
    }

    def predict(p: Parameters, x: jax.Array) -> jax.Array:
        return jnp.tanh(norm(x @ p["hidden"] + p["bias"], p["gain"])) @ p["output"]

    def loss(p: Parameters) -> jax.Array:
        return jnp.mean((jax.vmap(predict, (None, 0))(p, inputs) - targets) ** 2)

    @jax.jit
    def step(p: Parameters) -> tuple[Parameters, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(p)
        return {name: p[name] - 0.05 * gradients[name] for name in p}, value

    losses = []
    for _ in range(steps):
        parameters, value = step(parameters)
        losses.append(float(value))
    return losses


if __name__ == "__main__":
    history = train(rmsnorm)
    print(f"the loss fell from {history[0]:.4f} to {history[-1]:.4f} in {len(history)} steps")

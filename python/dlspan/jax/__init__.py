"""Kernels as JAX functions, called by XLA with no Python and no copy."""

from typing import TYPE_CHECKING

import jax  # noqa: F401

from dlspan._lazy import load_at_first_use

if TYPE_CHECKING:
    from dlspan.jax._function import Function, register

__all__ = ["Function", "register"]

load_at_first_use(globals(), "_function")

"""Kernels as PyTorch operators."""

from typing import TYPE_CHECKING

import torch  # noqa: F401

from dlspan._lazy import load_at_first_use

if TYPE_CHECKING:
    from dlspan.torch._register import register

__all__ = ["register"]

load_at_first_use(globals(), "_register")

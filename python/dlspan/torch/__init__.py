"""Kernels as PyTorch operators."""

from typing import TYPE_CHECKING

import torch  # noqa: F401

from dlspan._frames import hide_waiting
from dlspan._lazy import load_at_first_use

if TYPE_CHECKING:
    from dlspan.torch._register import register

__all__ = ["register"]

hide_waiting()
load_at_first_use(globals(), "_register")

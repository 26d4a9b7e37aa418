"""One C++ kernel, called with each framework's tensors, and one view passed between them."""

import importlib.util
import inspect
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

import dlspan

frameworks: dict[str, Any] = {"numpy": np.asarray, "jax": jnp.asarray}
if importlib.util.find_spec("torch"):
    import torch

    frameworks["torch"] = torch.as_tensor
else:
    print("PyTorch is not installed, so the demo goes without it.")

lib = dlspan.compile(Path(__file__).with_name("matvec.cpp"))
print(f"Compiled matvec{inspect.signature(lib.matvec)}\n")

a = np.arange(6, dtype=np.float32).reshape(2, 3)
x = np.array([1, 10, 100], dtype=np.float32)
for name, convert in frameworks.items():
    y = lib.matvec(convert(a), convert(x), scale=2.0)
    assert type(y) is type(convert(x))
    np.testing.assert_array_equal(np.asarray(y), 2 * a @ x)
    print(f"{name:>5} in, {name} out: {y!r}")

view = dlspan.empty(2, "float32")
lib.matvec(a, x, y=view)
print(f"\nThe kernel wrote into {view}")
for name in frameworks:
    shared = view.to(name)
    assert dlspan.view(shared).ptr == view.ptr
    print(f"{name:>5} sees the same memory: {shared!r}")

print("\nA wrong argument is refused:")
try:
    lib.matvec(a, np.ones(4, dtype=np.float32))
except ValueError as error:
    print(f"ValueError: {error}")

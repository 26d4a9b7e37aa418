"""Imports, exports and calls over every reader, for the tests of leaks and failed allocations."""

import array
from functools import partial

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import torch

import dlspan
from allocation_hooks import allocations
from support import kernels

lib = kernels("lifetimes")
allocations.watch(str(lib.copy.path))


class Versioned:
    __dlpack__ = allocations.capsule


class Legacy:
    __dlpack__ = allocations.legacy_capsule


class Tabled:
    __dlpack_c_exchange_api__ = allocations.table()


class Interface:
    def __init__(self):
        self.memory = ones()
        self.__array_interface__ = self.memory.__array_interface__


class OverridingTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    __dlpack__ = allocations.capsule


def ones():
    return np.ones(4, np.float32)


# Each makes four float32 ones.
PRODUCERS = {
    "numpy": ones,
    "numpy strided": lambda: np.ones(8, np.float32)[::2],
    "torch": lambda: torch.ones(4),
    "torch strided": lambda: torch.ones(8)[::2],
    "torch override": lambda: torch.ones(4).as_subclass(OverridingTensor),
    "jax": lambda: jnp.array(ones()),
    "view": lambda: dlspan.view(ones()),
    "pyarrow": lambda: pa.array(ones()),
    "__dlpack__": Versioned,
    "legacy __dlpack__": Legacy,
    "table": Tabled,
    "buffer": lambda: array.array("f", ones()),
    "__array_interface__": Interface,
}


def of_view(method, *arguments, **options):
    return lambda x: getattr(dlspan.view(x), method)(*arguments, **options)


# Name: (what it does with a tensor, the exception that it raises).
OPERATIONS = {
    "view": (dlspan.view, None),
    "slice": (of_view("__getitem__", slice(1, 3)), None),
    "high rank": (of_view("reshape", (1, 1, 1, 1, 2, 2)), None),
    "copy": (of_view("copy"), None),
    "capsule": (lambda x: dlspan.view(of_view("__dlpack__", max_version=(1, 3))(x)), None),
    "legacy capsule": (lambda x: dlspan.view(of_view("__dlpack__", copy=True)(x)), None),
    "memoryview": (lambda x: memoryview(dlspan.view(x)), None),
    "to numpy": (of_view("to", "numpy"), None),
    "to torch": (of_view("to", "torch", copy=True), None),
    "to table": (of_view("to", Tabled), None),
    "call": (lambda x: lib.read(x, x), None),
    "keywords": (lambda x: lib.read(x, scale=2, b=x), None),
    "output": (lib.copy, None),
    "like": (lambda x: lib.copy(x, like="numpy"), None),
    "results": (lambda x: lib.everything([x, x], "too long for a small string"), None),
    "bad export": (of_view("__dlpack__", dl_device=(2, 0), copy=False), BufferError),
    "bad scalar": (lambda x: lib.read(x, x, "one"), TypeError),
    "bad shape": (partial(lib.write, y=np.ones(5, np.float32)), ValueError),
    "kernel fails": (lib.refuse, ValueError),
    "kernel fails late": (lib.refuse_late, ValueError),
}

# Those that need no tensor.
CREATIONS = {
    "empty": partial(dlspan.empty, (2, 3), "float32"),
    "from_buffer": partial(dlspan.StridedMemoryView.from_buffer, bytearray(16), 4),
    "resource": partial(dlspan.empty, 4, "float32", resource=dlspan.HostMemoryResource()),
} | {
    f"foreign result to {name}": partial(lib.adopt, allocations.maker(), like=name)
    for name in ("numpy", "torch", "dlspan")
}

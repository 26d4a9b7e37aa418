"""Random dtypes and layouts from every producer, by every protocol, to every consumer."""

import types

import cuda.core.utils
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import torch
import tvm_ffi
from hypothesis import given, settings
from hypothesis import strategies as st

import dlspan
from consumers import assert_same
from dlpack_mocks import MockTable, Source
from support import OLD_JAX, OLD_NUMPY, OLD_TORCH, kernels

pytestmark = pytest.mark.readers

ARROW = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "float32"]
WIDE = ["int64", "uint64", "float64"]
NUMPY = [*ARROW, *WIDE, "bool", "complex64", "complex128"]
ALL = [*NUMPY, "bfloat16", *([] if OLD_TORCH else ["float8_e4m3fn", "float8_e5m2"])]
JAX = [name for name in ALL if name not in (*WIDE, "complex128")]


@st.composite
def arrays(draw, dtypes, steps=(1, 1, 2, -1, -3)):
    """Distinct bits in any order of axes and with any steps, over 64-byte aligned memory."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    shape = draw(st.lists(st.sampled_from([0, 1, 1, 2, 2, 2, 3, 3, 5]), max_size=6))
    raw = np.random.default_rng(0).integers(
        0, 2 if dtype.kind == "b" else 256, np.prod(shape, dtype=int) * dtype.itemsize, np.uint8
    )
    x = dlspan.view(raw).copy().to("numpy").view(dtype).reshape(shape)
    key = [slice(None, None, draw(st.sampled_from(steps))) for _ in shape]
    return x[*key, ...].transpose(draw(st.permutations(range(len(shape)))))


def as_torch(x):
    """The same memory, with no help from dlspan."""
    bits = torch.from_numpy(x if x.dtype.name in NUMPY else x.view(f"u{x.itemsize}"))
    return bits.view(getattr(torch, x.dtype.name))


def from_torch(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    if name in NUMPY:
        return tensor.numpy()
    return tensor.view(getattr(torch, f"uint{8 * tensor.itemsize}")).numpy().view(name)


def only(*names):
    """Hides the type of a tensor, and all its protocols but one."""
    return lambda x: types.SimpleNamespace(x=x, **{name: getattr(x, name) for name in names})


Tabled = MockTable().tensor_type()


def by_table(x):
    code = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}[x.dtype.kind]
    strides = [stride // x.itemsize for stride in x.strides]
    place = {"data": x.ctypes.data - 64, "byte_offset": 64}
    return Tabled(Source(x.shape, strides, dtype=(code, 8 * x.itemsize, 1), **place))


def versioned_capsule(x):
    return x.__dlpack__() if OLD_TORCH else x.__dlpack__(max_version=(1, 0))


by_dlpack = only("__dlpack__", "__dlpack_device__")
forwards = arrays(ALL, steps=(1, 1, 2, 3))

# What each can express, and how it offers that. The last two make a copy.
PRODUCERS = {
    "numpy": (arrays(ALL), np.asarray),
    "numpy __dlpack__": (arrays(NUMPY), by_dlpack),
    "numpy legacy capsule": (arrays(NUMPY), np.ndarray.__dlpack__),
    "numpy buffer": (arrays(NUMPY), memoryview),
    "numpy __array_interface__": (arrays(NUMPY), only("__array_interface__")),
    "torch": (forwards, as_torch),
    "torch __dlpack__": (forwards, lambda x: by_dlpack(as_torch(x))),
    "torch capsule": (forwards, lambda x: versioned_capsule(as_torch(x))),
    "view": (arrays(ALL), dlspan.view),
    "view __dlpack__": (arrays(ALL), lambda x: by_dlpack(dlspan.view(x))),
    "view buffer": (arrays(NUMPY), lambda x: memoryview(dlspan.view(x))),
    "mock table": (arrays(NUMPY), by_table),
    "tvm-ffi": (arrays(NUMPY), tvm_ffi.from_dlpack),
    "cuda.core": (arrays(NUMPY), lambda x: cuda.core.utils.StridedMemoryView.from_dlpack(x, -1)),
    "jax": (arrays(JAX), jnp.array),
    "pyarrow": (arrays(ARROW + WIDE).map(np.ravel), pa.array),
}


def consumed(view, x):
    """The view as each consumer that can take it sees it."""
    name = x.dtype.name
    backwards = x.size and any(n > 1 and s < 0 for n, s in zip(x.shape, view.strides, strict=True))
    yield view.to("numpy")
    yield np.asarray(view)
    yield dlspan.view(tvm_ffi.get_global_func("testing.echo")(view)).to("numpy")
    if name in NUMPY and not (OLD_NUMPY and view.readonly):
        yield np.from_dlpack(view)
        yield np.from_dlpack(tvm_ffi.from_dlpack(view))
        yield np.from_dlpack(cuda.core.utils.StridedMemoryView.from_dlpack(view, -1))
    if not backwards and not view.readonly:
        yield from_torch(view.to("torch"))
        yield from_torch(torch.from_dlpack(view))
    gapless = np.transpose(view.to("numpy"), np.argsort(view.strides)).flags.f_contiguous
    if name in JAX and (view.c_contiguous if OLD_JAX else gapless) and view.ptr % 64 == 0:
        array = view.to("jax")
        assert array.unsafe_buffer_pointer() == view.ptr or not x.size
        assert_same(np.asarray(array), x)
        yield dlspan.view(array).to("numpy")


@pytest.mark.parametrize("producer", PRODUCERS)
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.data())
def test_every_consumer_sees_what_the_producer_holds(producer, data):
    strategy, offer = PRODUCERS[producer]
    x = data.draw(strategy)
    view = dlspan.view(offer(x))
    assert view.ptr == x.ctypes.data or not x.size or producer in ("jax", "pyarrow")
    for seen in consumed(view, x):
        assert_same(seen, x)
        assert seen.ctypes.data == view.ptr or not x.size

    clone = kernels("probes").clone
    assert_same(clone(offer(x), like="numpy"), x)
    assert_same(from_torch(clone(offer(x), like="torch")), x)
    assert_same(from_torch(view.to("torch", copy=True)), x)
    if x.dtype.name in JAX:
        assert_same(np.asarray(clone(offer(x), like="jax")), x)
        assert_same(np.asarray(view.to("jax", copy=True)), x)
    if not view.readonly:
        kernels("probes").clear(offer(x))
        assert not any(x.tobytes())

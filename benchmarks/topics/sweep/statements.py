"""The rest of the Python API and the C API, as statements beside those that they replace."""

import copy
import functools
import inspect
import pickle
from functools import partial
from typing import Any

import numpy as np
import torch

import dlspan

from ...arrays import floats
from ...case import OURS, Call, Trial
from ...idle import IDLE
from ...libraries import dlspan_kernel, extension, tvm_ffi_kernel
from .calls import SHAPES, Shape, case, custom_operator
from .features import PEER

#: `x` is a matrix, `t` a torch tensor over it and `v` a view of it. `y` and `w` are another pair,
#: and `flat` is `x` as a vector. Each row is dlspan's expression and its peer's.
ANY_SIZE = [
    ("v.copy()", "x.copy()"),
    ("v.T.copy()", "x.T.copy()"),
    ("v[:, ::2].copy('F')", "x[:, ::2].copy('F')"),
    ("copy.copy(v)", "copy.copy(x)"),
    ("copy.deepcopy(v)", "copy.deepcopy(x)"),
    ("pickle.loads(pickle.dumps(v))", "pickle.loads(pickle.dumps(x))"),
    ("pickle.loads(pickle.dumps(v.T, 5))", "pickle.loads(pickle.dumps(x.T, 5))"),
    ("w.copy_from(v) or w", "np.copyto(y, x) or y"),
    ("w.copy_from(t) or w", "np.copyto(y, t.numpy()) or y"),
    ("w.copy_from(v[0]) or w", "np.copyto(y, x[0]) or y"),
    ("v.copy_to(y) or y", "np.copyto(y, x) or y"),
    ("w.__setitem__(..., 2.5) or w", "y.__setitem__(..., 2.5) or y"),
    ("v.to('numpy', copy=True)", "x.copy()"),
    ("v.to('torch', copy=True)", "t.clone()"),
    ("v.to('jax', copy=True).block_until_ready()", "jax.numpy.array(x).block_until_ready()"),
    ("np.array(v)", "np.array(x)"),
    ("np.asarray(v, 'float64')", "np.asarray(x, 'float64')"),
    ("v[:, :9].tolist()", "x[:, :9].tolist()"),
    ("list(v)", "list(x)"),
    ("2.0 in v", "2.0 in x"),
    ("2.0 in v.T", "2.0 in x.T"),
    ("bool(repr(v))", "bool(repr(x))"),
    ("dlspan.view(records).copy()['b']", "records.copy()['b']"),
    ("dlspan.view(records[:, :9]).tolist()", "records[:, :9].tolist()"),
    ("c_api.negate(flat)", "np.negative(flat)"),
    ("c_api.negate(t.view(-1))", "torch.neg(t.view(-1))"),
    ("c_api.negate(v.reshape(-1))", "np.negative(x.reshape(-1))"),
    ("c_api.negate(flat_jax)", "jax.numpy.negative(flat_jax).block_until_ready()"),
    ("spans.negate(flat)", "nanobind.negate_numpy(flat)"),
    ("spans.negate(t.view(-1))", "nanobind.negate_torch(t.view(-1))"),
    ("spans.negate(v.reshape(-1))", "nanobind.negate_numpy(x.reshape(-1))"),
    ("spans.add(flat_jax, flat, out) or out", "nanobind.add(flat_jax, flat, out) or out"),
    ("wrapped(flat, flat, out) or out", "tvm_add(flat, flat, out) or out"),
    ("lazy(flat, flat, out) or out", "tvm_add(flat, flat, out) or out"),
    ("plain(x, x, like='torch')", "torch.from_numpy(x * x)"),
    ("plain(t, t, like='numpy')", "(t * t).numpy()"),
    ("plain(t, x)", "t * torch.from_numpy(x)"),
    ("plain(parameter, t)", "parameter * t"),
    ("plain(subclass, x)", "subclass * x"),
    ("plain(memory, memory)", "np.multiply(memory, memory)"),
    ("plain(series, series)", "(series * series).to_numpy()"),
    ("plain(arrow, arrow)", "pyarrow.compute.multiply(arrow, arrow)"),
    ("converts(x, row)", "np.multiply(x, row, dtype='float32')"),
    ("converts(x, doubles)", "np.multiply(x, doubles, dtype='float32')"),
    ("converts(x, halves)", "np.multiply(x, halves)"),
    ("converts(x, bytes8)", "np.multiply(x, bytes8)"),
    ("converts(x, longs)", "np.multiply(x, longs, dtype='float32')"),
    ("converts(x, swapped)", "np.multiply(x, swapped)"),
    ("library.same(x)", "np.from_dlpack(tvm_ffi.from_dlpack(x))"),
    ("library.same(t)", "torch.from_dlpack(tvm_ffi.from_dlpack(t))"),
    ("operator(t, t)", "torch.ops.aten.mul.Tensor(t, t)"),
]
#: These do not touch the elements.
SMALL = [
    *(
        (f"v{each}", f"x{each}")
        for each in [
            *(".shape", ".size", ".nbytes", ".T", ".dtype.itemsize", ".dtype.name"),
            *("[1]", "[1:, ::-2, None]", "[1, 2].item()", ".reshape(-1)", ".transpose(1, 0)"),
            *("[None].squeeze()", ".view('int32')", ".dtype == 'float32'", ".__dlpack_device__()"),
        ]
    ),
    ("float(v[1, 2])", "float(x[1, 2])"),
    ("v[1, 2] < 2", "x[1, 2] < 2"),
    ("w.__setitem__((1, 2), 2.5)", "y.__setitem__((1, 2), 2.5)"),
    ("v.strides", "t.stride()"),
    ("v.ptr", "t.data_ptr()"),
    ("v.c_contiguous", "x.flags.c_contiguous"),
    ("v.dtype == v.dtype", "x.dtype == x.dtype"),
    ("v.dtype != np.float64", "x.dtype != np.float64"),
    ("v.dtype in {v.dtype}", "x.dtype in {x.dtype}"),
    ("np.dtype(v.dtype)", "np.dtype(np.float32)"),
    ("dlspan.DType('float32').name", "np.dtype('float32').name"),
    ("v.device == w.device", "t.device == t.device"),
    ("v.device == 'cpu'", "t.device.type == 'cpu'"),
    ("v.device in {v.device}", "t.device in {t.device}"),
    ("str(dlspan.Device('cuda:1'))", "str(torch.device('cuda:1'))"),
    ("v.broadcast_to((2, 3, 7))", "np.broadcast_to(x, (2, 3, 7))"),
    ("record_view['b']", "records['b']"),
    ("v.to('numpy')", "np.from_dlpack(x)"),
    ("v.to('torch')", "torch.from_numpy(x)"),
    ("v.to(t)", "torch.from_numpy(x)"),
    ("dlspan.view(t).to('torch')", "torch.from_dlpack(t)"),
    ("dlspan.view(t).to('numpy')", "t.numpy()"),
    ("dlspan.view(flat_jax).to('jax')", "jax.dlpack.from_dlpack(flat_jax)"),
    ("np.asarray(v)", "np.asarray(memory)"),
    ("np.asarray(record_view)['b']", "np.asarray(record_memory)['b']"),
    ("np.from_dlpack(v)", "np.from_dlpack(x)"),
    ("torch.from_dlpack(v)", "torch.from_dlpack(x)"),
    ("memoryview(v)", "memoryview(x)"),
    ("dlspan.view(v)", "x.view()"),
    ("dlspan.view(records)['a']", "records.view()['a']"),
    ("dlspan.view(memory)", "np.asarray(memory)"),
    ("dlspan.view(flat_jax)", "np.from_dlpack(flat_jax)"),
    ("dlspan.view(arrow)", "np.from_dlpack(arrow)"),
    ("dlspan.view(series)", "np.asarray(series)"),
    ("dlspan.view(interface)", "np.asarray(interface)"),
    ("dlspan.view(producer)", "np.from_dlpack(producer)"),
    ("dlspan.view(x[1, 2])", "np.asarray(x[1, 2])"),
    ("View.from_buffer(raw, (3, 7))", "np.ndarray((3, 7), 'float32', raw)"),
    ("dlspan.empty((3, 7), 'float32').shape", "np.empty((3, 7), 'float32').shape"),
    ("dlspan.empty((3, 7), torch.float32).shape", "torch.empty((3, 7), dtype=torch.float32).shape"),
    ("host.allocate(84).size", "torch.UntypedStorage(84).size()"),
    ("library.numbers(x, x, scalars, ())", "library.numbers(x, x, np.array(scalars), ())"),
    ("plain(meta, meta).shape", "custom(meta, meta).shape"),
    ("plain(tensor_subclass, t)", "custom(tensor_subclass, t)"),
    ("record_view.dtype.names", "records.dtype.names"),
    ("record_view[1, 2].item()", "records[1, 2].item()"),
    ("record_view.to('numpy')['b']", "np.asarray(record_memory)['b']"),
    ("library.plain is None", "np.multiply is None"),
    ("refuses(plain, x, flat)", "refuses(np.multiply, x, flat)"),
    ("refuses(overloads, x, swapped.view('i2'))", "refuses(np.bitwise_and, x, x)"),
    ("bool(inspect.signature(plain))", "bool(inspect.signature(refuses))"),
]
#: `t` is a torch tensor on the idle driver. These have no values to compare.
ON_DEVICE = [
    ("dlspan.view(t)", "TheirView.from_dlpack(t, -1)"),
    ("dlspan.view(t, stream=side)", "TheirView.from_dlpack(t, side.cuda_stream)"),
    ("dlspan.view(interface)", "torch.as_tensor(interface, device='cuda')"),
    ("v.to('torch')", "torch.from_dlpack(t)"),
    ("v.__cuda_array_interface__", "t.__cuda_array_interface__"),
    ("v.__dlpack__(stream=1)", "t.__dlpack__(stream=1)"),
    ("dlspan.empty((3, 7), 'float32', 'cuda')", "torch.empty((3, 7), device='cuda')"),
    ("w.copy_from(v)", "u.copy_(t)"),
    ("v.copy()", "t.clone()"),
    ("w.__setitem__(..., 2.5)", "u.fill_(2.5)"),
    ("enter(dlspan.use_stream(side))", "enter(torch.cuda.stream(side))"),
    ("dlspan.current_stream()", "torch.cuda.current_stream().cuda_stream"),
    ("dlspan.LaunchConfig(grid=3, block=7)", "cuda.core.LaunchConfig(grid=3, block=7)"),
]


class Subclass(np.ndarray[Any, Any]):
    pass


class TensorSubclass(torch.Tensor):
    pass


class Holder:
    def __init__(self, **attributes: object) -> None:
        vars(self).update(attributes)


class Producer:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def refuses(function: Any, *args: object) -> bool:
    try:
        function(*args)
    except (TypeError, ValueError):
        return True
    return False


def enter(context: Any) -> None:
    with context:
        pass


@functools.cache
def on_host(shape: Shape) -> dict[str, Any]:
    import jax
    import ml_dtypes
    import pandas as pd
    import pyarrow.compute
    import tvm_ffi

    x, y, library = (
        floats(*shape),
        floats(*shape),
        dlspan.load(dlspan_kernel("sweep", "plain").path),
    )
    flat, records = x.ravel(), np.zeros(shape, [("a", "f4"), ("b", "f4")])
    records["b"] = x
    tvm_add = tvm_ffi_kernel("calls", "add", release_gil=True)
    signature = "a[n]: float32, b[n]: float32, out[n]: float32 writable"
    return {
        **{each.__name__: each for each in (copy, dlspan, inspect, jax, pickle, pyarrow, refuses)},
        **{name: getattr(library, name) for name in ("plain", "converts", "overloads")},
        **{"np": np, "torch": torch, "View": dlspan.StridedMemoryView, "library": library},
        **{"x": x, "y": y, "v": dlspan.view(x), "w": dlspan.view(y), "t": torch.from_numpy(x)},
        **{"flat": flat, "out": np.empty_like(flat), "flat_jax": jax.numpy.array(flat)},
        **{"records": records, "record_view": dlspan.view(records), "row": x[0].tolist()},
        **{"doubles": x.astype("f8"), "swapped": x.astype(">f4"), "subclass": x.view(Subclass)},
        **{
            "halves": x.astype("f2"),
            "longs": (9 * x).astype("i8"),
            "record_memory": memoryview(records),
        },
        **{"memory": memoryview(x), "raw": bytearray(x), "producer": Producer(x)},
        **{"series": pd.Series(flat), "arrow": pyarrow.array(flat)},
        "interface": Holder(__array_interface__=x.__array_interface__),
        "parameter": torch.nn.Parameter(torch.from_numpy(x), requires_grad=False),
        "host": dlspan.HostMemoryResource(),
        "operator": dlspan.torch.register(copy.copy(library.plain)),
        "c_api": extension("c_api"),
        "spans": extension("nanobind_spans"),
        "nanobind": extension("nanobind_calls"),
        "bytes8": x.astype(ml_dtypes.float8_e4m3fn),
        "scalars": list(np.arange(100)),
        "meta": torch.empty(shape, device="meta"),
        "tensor_subclass": torch.from_numpy(x).as_subclass(TensorSubclass),
        "custom": custom_operator(),
        "tvm_ffi": tvm_ffi,
        "tvm_add": tvm_add,
        "wrapped": dlspan.wrap(tvm_add, signature),
        "lazy": dlspan.wrap(dlspan.lazy(lambda: tvm_add), signature),
    }


@functools.cache
def on_device() -> dict[str, Any]:
    import cuda.core.utils

    t, u = (torch.empty(SHAPES["small"], device="cuda") for _ in range(2))
    return {
        **{each.__name__: each for each in (cuda, dlspan, enter, torch)},
        **{"t": t, "u": u, "v": dlspan.view(t), "w": dlspan.view(u), "side": torch.cuda.Stream()},
        "interface": Holder(__cuda_array_interface__=dlspan.view(t).__cuda_array_interface__),
        "TheirView": cuda.core.utils.StridedMemoryView,
    }


def _calls(pair: tuple[str, str], names: dict[str, Any]) -> dict[str, Call]:
    """Each expression stands four times, so that the function's own call counts for little."""
    calls = {}
    for name, each in zip((OURS, PEER), pair, strict=True):
        exec(f"def run(): {each}; {each}; {each}; return {each}", names)
        calls[name] = Call(names["run"], items=4)
    return calls


def host_trial(pair: tuple[str, str], shape: Shape) -> Trial:
    calls = _calls(pair, on_host(shape))
    expected = np.array(calls[PEER]())

    def check(call: Call) -> None:
        np.testing.assert_array_equal(np.asarray(call()), expected)

    return Trial(calls, check)


def device_trial(pair: tuple[str, str]) -> Trial:
    return Trial(_calls(pair, on_device()), Call.__call__)


HOST = {"environment": {"JAX_PLATFORMS": "cpu"}, "process": "statements"}
DEVICE = {"environment": IDLE, "process": "device statements"}

CASES = [
    *(
        case(f"`{pair[0]}`, {size}", partial(host_trial, pair, shape), **HOST)
        for pair in ANY_SIZE
        for size, shape in SHAPES.items()
    ),
    *(case(f"`{pair[0]}`", partial(host_trial, pair, SHAPES["small"]), **HOST) for pair in SMALL),
    *(case(f"`{pair[0]}` on CUDA", partial(device_trial, pair), **DEVICE) for pair in ON_DEVICE),
]

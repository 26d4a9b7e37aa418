"""Device arrays of every kind that orders its work in a way of its own, on the stand-in driver."""

import contextlib
import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_int, c_int64, c_uint32, c_void_p, py_object

import cupy
import numpy as np
import torch
from cuda_standin import driver, require_torch

import dlspan

SHAPE = (2, 3)
COUNT = 6
CONFIG = dlspan.LaunchConfig(grid=1, block=1)


def unordered(value=0.0, device=0, kind="device"):
    """A view of memory that holds `value` now. It has no stream, and is never freed."""
    address = driver.allocate(4 * COUNT, device, kind)
    driver.peek(address, SHAPE, "float32")[:] = value
    buffer = dlspan.Buffer.from_handle(address, 4 * COUNT)
    return dlspan.StridedMemoryView.from_buffer(buffer, SHAPE, stream=-1)


def on_stream(stream, value=0.0, device=0):
    return dlspan.view(unordered(value, device), stream=stream)


def peek(x):
    """The values of a row-major array as they are now."""
    view = dlspan.view(x, stream=-1)
    return driver.peek(view.ptr, view.shape, view.dtype)


def holds(x, value):
    return bool((peek(x) == value).all())


def double(stream, x, y):
    """Launches y = 2 * x over two views."""
    kernel = driver.kernel("scale_stride_int64")
    dlspan.launch(stream, CONFIG, kernel, x.as_mdspan(), 2.0, y.as_mdspan())


@contextlib.contextmanager
def no_events_and_no_blocking():
    names = ["cuEventCreate", "cuEventRecord", "cuStreamWaitEvent"]
    names += ["cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize"]
    before = {name: driver.calls(name) for name in names}
    yield
    assert {name: driver.calls(name) for name in names} == before


class Producer(contextlib.ExitStack):
    """A library whose work goes to `stream`. `wrap` makes one of its arrays over a view."""

    def __init__(self):
        super().__init__()
        self.stream = driver.stream()

    def array(self, value=0.0):
        return self.wrap(unordered(value))

    def fill(self, x, value):
        driver.fill(self.stream, dlspan.view(x, stream=-1).ptr, COUNT, value)


class Views(Producer):
    array_type = dlspan.StridedMemoryView

    def wrap(self, view):
        return dlspan.view(view, stream=self.stream)


class Cupy(Producer):
    array_type = cupy.ndarray

    def __init__(self):
        super().__init__()
        self.stream = self.enter_context(cupy.cuda.Stream(non_blocking=True)).ptr

    def wrap(self, view):
        memory = cupy.cuda.UnownedMemory(view.ptr, view.nbytes, view, view.device_id)
        return cupy.ndarray(view.shape, view.dtype, cupy.cuda.MemoryPointer(memory, 0))


class Torch(Producer):
    array_type = torch.Tensor

    def __init__(self):
        super().__init__()
        require_torch()
        self.enter_context(torch.cuda.stream(stream := torch.cuda.Stream()))
        self.stream = stream.cuda_stream

    def wrap(self, view):
        return torch.from_dlpack(view)


class Interface(Producer):
    """Any library whose stream is in __cuda_array_interface__."""

    array_type = dlspan.StridedMemoryView

    class Array:
        def __init__(self, interface):
            self.__cuda_array_interface__ = interface

    def wrap(self, view):
        return self.Array({**view.__cuda_array_interface__, "stream": self.stream})


class _Prototype(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int * 2),
        ("rank", c_int),
        ("dtype", c_uint32),
        ("shape", POINTER(c_int64)),
    )


class _Table(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("previous", c_void_p),
        ("allocate", PYFUNCTYPE(c_int, POINTER(_Prototype), c_void_p, c_void_p, c_void_p)),
        ("export", PYFUNCTYPE(c_int, py_object, c_void_p)),
        ("take", PYFUNCTYPE(c_int, c_void_p, POINTER(py_object))),
        ("borrow", c_void_p),
        ("stream_of", PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))),
    )


OUR_TABLE = _Table.from_address(dlspan.StridedMemoryView.__c_dlpack_exchange_api__)


class Table(Producer):
    """Any other library with an exchange table, with a stream and an allocator of its own."""

    def __init__(self):
        super().__init__()
        self.allocated = []
        fields = dict(_Table._fields_)
        functions = {name: fields[name](getattr(self, f"_{name}")) for name in self._FUNCTIONS}
        table = _Table(version=(1, 3), **functions)
        ctypes.pythonapi.Py_IncRef(py_object(table))  # A table must last for the process.
        self.array_type = type("Tensor", (), {"__c_dlpack_exchange_api__": ctypes.addressof(table)})

    _FUNCTIONS = ("allocate", "export", "take", "stream_of")

    def wrap(self, view):
        tensor = self.array_type()
        tensor.view = dlspan.view(view, stream=-1)
        return tensor

    def _allocate(self, prototype, out, _context, _set_error):
        wanted = prototype.contents
        view = dlspan.empty(wanted.shape[: wanted.rank], "float32", tuple(wanted.device), stream=1)
        self.allocated.append(view.ptr)
        return OUR_TABLE.export(dlspan.view(view, stream=-1), out)

    def _export(self, tensor, out):
        return OUR_TABLE.export(tensor.view, out)

    def _take(self, managed, out):
        OUR_TABLE.take(managed, out)
        view = out[0]
        ctypes.pythonapi.Py_DecRef(py_object(view))
        tensor = self.wrap(view)
        ctypes.pythonapi.Py_IncRef(py_object(tensor))
        ctypes.cast(out, POINTER(c_void_p))[0] = id(tensor)
        return 0

    def _stream_of(self, _kind, _device, out):
        out[0] = self.stream
        return 0


class Streamless(Producer):
    """Any library with only `__dlpack__`. It orders the stream that it gets, and frees at once."""

    class Array:
        def __init__(self, view):
            self.view = view

        def __dlpack_device__(self):
            return self.view.__dlpack_device__()

        def __dlpack__(self, stream=None):
            return self.view.__dlpack__(stream=stream)

        def __del__(self):
            peek(self.view)[:] = np.nan

    def wrap(self, view):
        return self.Array(dlspan.view(view, stream=self.stream))


PRODUCERS = {"view": Views, "cupy": Cupy, "torch": Torch, "table": Table, "interface": Interface}

"""The stand-in CUDA driver of tests/standin/driver, for Python tests.

Its two devices keep their memory on the host. Work on a stream runs only when a synchronisation
needs it, so a missing fence shows as a wrong value. Streams and addresses are plain integers.

Create `Standin()` before dlspan first needs a driver, and call `serve_cupy` before importing CuPy.
Both last for the whole process, and any library that looks for libcuda.so.1 then finds this one.
Queued Python callbacks run under the driver's lock, so keep such tests on one thread.
"""

import contextlib
import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p, py_object

import numpy as np

_NOT_READY = 600
_HostFunction = ctypes.CFUNCTYPE(None, c_void_p)
_KernelBody = ctypes.CFUNCTYPE(None, ctypes.POINTER(c_void_p))


class DriverError(RuntimeError):
    """The stand-in refused a call."""


class Launch(ctypes.Structure):
    """A launch as the driver got it. A field for an attribute that was not given is -1."""

    _fields_ = (
        ("device", c_int),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("cluster", c_int * 3),
        ("cooperative", c_int),
        ("programmatic_serialization", c_int),
        ("cluster_scheduling", c_int),
        ("priority", c_int),
    )


class Standin:
    """The library that DLSPAN_STANDIN_DRIVER names. control.h describes its controls."""

    def __init__(self):
        self._library = ctypes.CDLL(os.environ["DLSPAN_STANDIN_DRIVER"])
        self._library.standin_calls.restype = c_long
        self._library.standin_live_allocations.restype = c_long
        self._library.standin_function.restype = c_void_p
        self._library.standin_kernel.restype = c_void_p
        self._library.standin_last_launch.restype = Launch
        self._errors = []

    def call(self, symbol, *arguments, allow=0):
        """Call a driver function by its versioned name. Raise unless it returns 0 or `allow`."""
        words = (c_void_p(value) if isinstance(value, int) else value for value in arguments)
        result = getattr(self._library, symbol)(*words)
        if result not in (0, allow):
            name = c_char_p()
            self._library.cuGetErrorName(result, byref(name))
            raise DriverError(f"{symbol} failed with {name.value.decode()}")
        return result

    def _get(self, symbol, *arguments):
        """Call a function whose first parameter receives its answer."""
        answer = c_void_p()
        self.call(symbol, byref(answer), *arguments)
        return answer.value or 0

    def _ask(self, symbol, stream):
        """Call a function that takes a stream and then a place for its answer."""
        answer = c_void_p()
        self.call(symbol, stream, byref(answer))
        return answer.value or 0

    def _callback(self, prototype, function, fallback=None):
        """Wrap `function` for C, for good. An exception cannot cross C, so `finish` raises it."""
        # CuPy frees its memory while the interpreter shuts down and clears this module.
        is_finalizing = sys.is_finalizing

        def guarded(*arguments):
            try:
                return fallback if is_finalizing() else function(*arguments)
            except Exception as error:
                self._errors.append(error)
                return fallback

        callback = prototype(guarded)
        ctypes.pythonapi.Py_IncRef(py_object(callback))
        return callback

    # Contexts

    def current_device(self):
        """The device of this thread's context, or None if it has none."""
        return self._get("cuCtxGetDevice") if self._get("cuCtxGetCurrent") else None

    @contextlib.contextmanager
    def device(self, device):
        """Make a device current. The default streams, 0 to 2, are those of the current device."""
        self.call("cuCtxPushCurrent_v2", self._get("cuDevicePrimaryCtxRetain", device))
        try:
            yield
        finally:
            self._get("cuCtxPopCurrent_v2")

    def _on(self, stream=0):
        """Make the device of `stream` current: for a default stream the current one, or else 0."""
        if stream <= 2:
            return self.device(self.current_device() or 0)
        context = self._ask("cuStreamGetCtx", stream)
        return self.device(int(context == self._get("cuDevicePrimaryCtxRetain", 1)))

    # Memory

    def allocate(self, nbytes, device=0, kind="device"):
        """The address of new "device", "managed" or "pinned" memory."""
        symbol, *flags = {
            "device": ("cuMemAlloc_v2",),
            "managed": ("cuMemAllocManaged", 1),
            "pinned": ("cuMemAllocHost_v2",),
        }[kind]
        with self.device(device):
            return self._get(symbol, nbytes, *flags)

    @staticmethod
    def peek(address, shape, dtype):
        """A NumPy array over row-major memory as it is now, with no ordering."""
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(address))

    def live_allocations(self):
        return self._library.standin_live_allocations()

    # Streams

    def stream(self, device=0, blocking=False):
        """A new stream. A blocking one and the legacy stream wait for each other."""
        with self.device(device):
            return self._get("cuStreamCreate", int(not blocking))

    def fill(self, stream, address, count, value):
        """Queue a fill of `count` float32 elements."""
        with self._on(stream):
            bits = int(np.float32(value).view(np.uint32))
            self.call("cuMemsetD32Async", address, bits, count, stream)

    def enqueue(self, stream, function):
        """Queue a call of `function()`."""
        with self._on(stream):
            callback = self._callback(_HostFunction, lambda _: function())
            self.call("cuLaunchHostFunc", stream, callback, None)

    def synchronize(self, stream):
        """Run the work on `stream`, and of other streams only what it waits for."""
        with self._on(stream):
            self.call("cuStreamSynchronize", stream)

    def finish(self):
        """Run all queued work, and raise the first error of any callback or call by CuPy."""
        self._library.standin_finish()
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]

    def calls(self, name):
        """How often a driver function has been called: `calls("cuEventCreate")`."""
        return self._library.standin_calls(name.encode())

    def drop_wait(self, n):
        """Ignore the `n`th wait for an event from now, counting from 1. With 0 ignore none."""
        self._library.standin_drop_wait(n)

    # Graphs

    def capture(self, stream, record):
        """The executable graph of what `record()` queues, captured in the strictest mode."""
        with self._on(stream):
            self.call("cuStreamBeginCapture_v2", stream, 0)
        try:
            record()
        finally:
            with self._on(stream):
                graph = self._ask("cuStreamEndCapture", stream)
        instance = self._get("cuGraphInstantiateWithFlags", graph, 0)
        self.call("cuGraphDestroy", graph)
        return instance

    def replay(self, graph, stream):
        with self._on(stream):
            self.call("cuGraphLaunch", graph, stream)

    def destroy_graph(self, graph):
        self.call("cuGraphExecDestroy", graph)

    # Kernels

    def add_kernel(self, name, sizes, body):
        """Register a kernel with parameters of `sizes` bytes. `body` gets each as `bytes`."""

        def unpack(arguments):
            body(*(ctypes.string_at(arguments[i], size) for i, size in enumerate(sizes)))

        array = (c_size_t * len(sizes))(*sizes)
        callback = self._callback(_KernelBody, unpack)
        self._library.standin_add_kernel(name.encode(), callback, array, c_size_t(len(sizes)))

    def function(self, name):
        """The CUfunction of a kernel from kernels.cpp or `add_kernel`, or None."""
        return self._library.standin_function(name.encode())

    def kernel(self, name):
        """Its CUkernel."""
        return self._library.standin_kernel(name.encode())

    def last_launch(self):
        return self._library.standin_last_launch()

    # CuPy

    def serve_cupy(self):
        """Import and return CuPy with its arrays, pool, streams, events and DLPack on the stand-in.

        CuPy's own kernels cannot run. Its modules call the CUDA runtime through capsules that they
        look up on import, so replacing those first redirects them.
        """
        if "cupy" in sys.modules:
            raise RuntimeError("CuPy is already bound to the real CUDA runtime")
        # The parent packages are empty, so this does not import CuPy.
        from cupy_backends.cuda.api import runtime

        for name, (result, parameters, function) in self._runtime_calls(runtime).items():
            self._replace(runtime, name, result, parameters, function)
        import cupy

        return cupy

    def _replace(self, runtime, name, result, parameters, function):
        # Cython's further parameters, for dispatch and defaults, can be left unread in C's ABI.
        prototype = ctypes.CFUNCTYPE(result, *parameters)
        callback = self._callback(prototype, function, None if result is py_object else 0)
        get_name = ctypes.PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
        new = ctypes.PYFUNCTYPE(py_object, *[c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
        signature = get_name(runtime.__pyx_capi__[name])
        runtime.__pyx_capi__[name] = new(callback, signature, None)
        setattr(runtime, name, function)

    def _runtime_calls(self, runtime):
        """For each runtime function that is served: its result, its parameters and its body."""
        word = ctypes.c_ssize_t

        def set_device(device):
            self.call("cuCtxSetCurrent", self._get("cuDevicePrimaryCtxRetain", device))

        def get_device():
            return self.current_device() or 0

        def ensure_context():
            set_device(get_device())

        def forward(method, symbol, *extra, **options):
            def function(*arguments):
                ensure_context()
                return method(symbol, *arguments, *extra, **options)

            return function

        def pointer_attributes(address):
            kind, managed, device = answers = c_int(), c_int(), c_int()
            places = (c_void_p * 3)(*map(ctypes.addressof, answers))
            self.call("cuPointerGetAttributes", 3, (c_int * 3)(2, 8, 9), places, address)
            memory_type = runtime.memoryTypeManaged if managed.value else kind.value
            return runtime.PointerAttributes(device.value, address, 0, memory_type)

        def copy(to, source, nbytes, _kind, stream=0):
            # CuPy counts on the driver having read or written pageable memory when this returns.
            forward(self.call, "cuMemcpyAsync")(to, source, nbytes, stream)
            if 0 in (pointer_attributes(to).type, pointer_attributes(source).type):
                self.synchronize(stream)

        def free(address):
            self._library.standin_finish()
            forward(self.call, "cuMemFree_v2")(address)

        def command(symbol, count, *extra, **options):
            return py_object, [word] * count, forward(self.call, symbol, *extra, **options)

        def create_stream(flags, _priority=0):
            return self.stream(get_device(), blocking=not flags)

        return {
            "_ensure_context": (py_object, [], ensure_context),
            "getDeviceCount": (c_int, [], lambda: self._get("cuDeviceGetCount")),
            "getDevice": (c_int, [], get_device),
            "setDevice": (py_object, [c_int], set_device),
            "deviceSynchronize": (py_object, [], self._library.standin_finish),
            "malloc": (word, [word], forward(self._get, "cuMemAlloc_v2")),
            "mallocManaged": (word, [word], forward(self._get, "cuMemAllocManaged", 1)),
            "hostAlloc": (word, [word, c_uint], lambda n, _: self.allocate(n, kind="pinned")),
            "free": (py_object, [word], free),
            "freeHost": command("cuMemFreeHost", 1),
            "memcpy": (py_object, [word, word, word, c_int], copy),
            "memcpyAsync": (py_object, [word, word, word, c_int, word], copy),
            "pointerGetAttributes": (py_object, [word], pointer_attributes),
            "pointerGetMemoryType": (c_int, [word], lambda at: pointer_attributes(at).type),
            "streamCreate": (word, [], lambda: create_stream(0)),
            "streamCreateWithFlags": (word, [c_uint], create_stream),
            "streamCreateWithPriority": (word, [c_uint, c_int], create_stream),
            "streamDestroy": command("cuStreamDestroy_v2", 1),
            "streamSynchronize": command("cuStreamSynchronize", 1),
            "streamQuery": command("cuStreamQuery", 1, allow=_NOT_READY),
            "streamWaitEvent": command("cuStreamWaitEvent", 2, 0),
            "streamIsCapturing": (c_int, [word], forward(self._ask, "cuStreamIsCapturing")),
            "eventCreate": (word, [], forward(self._get, "cuEventCreate", 0)),
            "eventCreateWithFlags": (word, [c_uint], forward(self._get, "cuEventCreate")),
            "eventRecord": command("cuEventRecord", 2),
            "eventQuery": command("cuEventQuery", 1, allow=_NOT_READY),
            "eventSynchronize": command("cuEventSynchronize", 1),
            "eventDestroy": command("cuEventDestroy_v2", 1),
        }

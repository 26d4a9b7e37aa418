"""DLPack producers and exchange tables in ctypes, which can say anything and count their calls."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int32, c_int64, c_void_p

import numpy as np

READ_ONLY, IS_COPIED, PADDED = 1, 2, 4
FLOAT32 = (2, 32, 1)

Deleter = CFUNCTYPE(None, c_void_p)
SetError = CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)


class DType(Structure):
    _fields_ = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("dtype", DType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    def summary(self):
        return {
            "data": self.data,
            "device": tuple(self.device),
            "dtype": (self.dtype.code, self.dtype.bits, self.dtype.lanes),
            "shape": tuple(self.shape[: self.rank]),
            "strides": tuple(self.strides[: self.rank]) if self.strides else None,
            "byte_offset": self.byte_offset,
        }


class Legacy(Structure):
    _fields_ = (("tensor", Tensor), ("manager", c_void_p), ("deleter", Deleter))


class Managed(Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )

    def release(self):
        self.deleter(ctypes.addressof(self))


def _with_gil(*arguments):
    return ctypes.PYFUNCTYPE(c_int, *arguments)


class Table(Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("previous", c_void_p),
        ("allocate", CFUNCTYPE(c_int, POINTER(Tensor), POINTER(c_void_p), c_void_p, SetError)),
        ("export_tensor", _with_gil(ctypes.py_object, POINTER(c_void_p))),
        ("import_tensor", _with_gil(c_void_p, POINTER(c_void_p))),
        ("borrow_tensor", _with_gil(ctypes.py_object, POINTER(Tensor))),
        ("current_stream", _with_gil(c_int32, c_int32, POINTER(c_void_p))),
    )


def _api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = _api("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = _api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
capsule_name = _api("PyCapsule_GetName", c_char_p, ctypes.py_object)
_rename = _api("PyCapsule_SetName", c_int, ctypes.py_object, c_char_p)
_incref = _api("Py_IncRef", None, ctypes.py_object)

# Whatever C code may still point at.
_immortal = []


def consume(capsule):
    """The tensor of a versioned capsule, which the caller must now release."""
    managed = Managed.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
    _rename(capsule, b"used_dltensor_versioned")
    return managed


def exported(producer, **options):
    """What a producer's versioned capsule says."""
    managed = consume(producer.__dlpack__(max_version=(1, 3), **options))
    summary = managed.tensor.summary() | {"flags": managed.flags}
    managed.release()
    return summary


def _axes(values):
    return None if values is None else (c_int64 * len(values))(*values)


class Source:
    """A tensor over `memory`, which is 0, 1, 2, ... as float32 and aligned to 64 bytes.

    Other keywords go into the DLTensor as they are.
    """

    def __init__(self, shape=(2, 3), strides=None, *, flags=0, version=(1, 3), **fields):
        spare = np.empty(1024 + 16, np.float32)
        self.memory = spare[-spare.ctypes.data % 64 // 4 :][:1024]
        self.memory[:] = range(1024)
        self.address = self.memory.ctypes.data
        defaults = {"data": self.address, "device": (1, 0), "dtype": FLOAT32}
        fields = defaults | {"rank": len(shape or ())} | fields
        self.tensor = Tensor(shape=_axes(shape), strides=_axes(strides), **fields)
        self.flags, self.version = flags, version
        self.exports = self.deletions = 0
        self.deleter = Deleter(self._count_deletion)
        _immortal.append(self)

    def export(self, legacy=False):
        """The address of a new managed tensor."""
        self.exports += 1
        if legacy:
            managed = Legacy(self.tensor, None, self.deleter)
        else:
            managed = Managed(self.version, None, self.deleter, self.flags, self.tensor)
        _immortal.append(managed)
        return ctypes.addressof(managed)

    def capsule(self, legacy=False):
        name = b"dltensor" if legacy else b"dltensor_versioned"
        return new_capsule(self.export(legacy), name, None)

    def _count_deletion(self, managed):
        self.deletions += 1


class Producer:
    """Offers a Source through `__dlpack__`, and records the keywords of each request."""

    def __init__(self, source):
        self.source = source
        self.requests = []

    def __dlpack__(self, **options):
        self.requests.append(options)
        return self.source.capsule()

    def __dlpack_device__(self):
        return tuple(self.source.tensor.device)


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.source.capsule(legacy=True)


class Imported:
    """What a MockTable makes of a managed tensor."""

    def __init__(self, address):
        self.managed = Managed.from_address(address)

    def __del__(self):
        self.managed.release()

    def floats(self):
        tensor = self.managed.tensor.summary()
        count = int(np.prod(tensor["shape"]))
        flat = np.array((ctypes.c_float * count).from_address(tensor["data"]))
        strides = [4 * stride for stride in tensor["strides"]]
        return np.lib.stride_tricks.as_strided(flat, tensor["shape"], strides)


class MockTable:
    """An exchange table for objects with a `source`.

    A keyword that names a function replaces it, and None leaves it null.
    """

    def __init__(self, version=(1, 3), previous=None, **replacements):
        self.calls = []
        self.allocated = []
        self.struct = Table(version, previous and previous.address)
        self.address = ctypes.addressof(self.struct)
        for name, prototype in Table._fields_[2:]:
            if function := replacements.get(name, getattr(self, name)):
                setattr(self.struct, name, prototype(self._recorded(name, function)))
        self.capsule = new_capsule(self.address, b"dlpack_exchange_api", None)
        _immortal.append(self)

    def tensor_type(self, name="__dlpack_c_exchange_api__", value=None):
        """A Producer that has this table as well."""
        return type("Tabled", (Producer,), {name: self.capsule if value is None else value})

    def allocate(self, prototype, out, context, set_error):
        wanted = prototype[0].summary()
        self.allocated.append(Source(wanted["shape"], dtype=wanted["dtype"]))
        out[0] = self.allocated[-1].export()
        return 0

    def export_tensor(self, producer, out):
        out[0] = producer.source.export()
        return 0

    def import_tensor(self, managed, out):
        imported = Imported(managed)
        _incref(imported)
        out[0] = id(imported)
        return 0

    def borrow_tensor(self, producer, out):
        out[0] = producer.source.tensor
        return 0

    def current_stream(self, device_type, device_id, out):
        out[0] = None
        return 0

    def _recorded(self, name, function):
        def call(*arguments):
            self.calls.append(name)
            return function(*arguments)

        return call


_Tabled = MockTable().tensor_type()

# Each way to offer a Source. All but the legacy ones carry its version and flags.
VERSIONED_ROUTES = {"__dlpack__": Producer, "capsule": Source.capsule, "table": _Tabled}
ROUTES = VERSIONED_ROUTES | {
    "legacy __dlpack__": LegacyProducer,
    "legacy capsule": lambda source: source.capsule(legacy=True),
}

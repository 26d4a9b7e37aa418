"""NumPy's structured dtypes. The extension knows each by a word, and names it as NumPy's dict."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from dlspan import _core
from dlspan._process.exiting import numpy


def record_bits(dtype: Any) -> int:
    """Raises a BufferError if no view can have the dtype."""
    word, inner_names = _described(dtype)
    # Renaming an inner record's fields in place leaves the outer one's hash as it was.
    if inner_names and inner_names != _inner_names(dtype):
        _described.cache_clear()
        return record_bits(dtype)
    return word


@functools.lru_cache(maxsize=256)
def _described(dtype: Any) -> tuple[int, list[object]]:
    fields = [_field(name, *dtype.fields[name][:2]) for name in dtype.names]
    return _core.intern_record(tuple(fields), dtype.itemsize), _inner_names(dtype)


def _inner_names(dtype: Any) -> list[object]:
    elements = (_element_and_shape(field[0])[0] for field in dtype.fields.values())
    return [(each.names, _inner_names(each)) for each in elements if each.names is not None]


def _element_and_shape(dtype: Any) -> tuple[Any, tuple[int, ...]]:
    """A field may be an array, and even an array of arrays."""
    shape = ()
    while dtype.subdtype is not None:
        dtype, shape = dtype.base, shape + dtype.shape
    return dtype, shape


def _field(name: str, dtype: Any, offset: int) -> tuple[Any, ...]:
    np = numpy()
    dtype, shape = _element_and_shape(dtype)
    if dtype.hasobject:
        raise BufferError(f"the field {name!r} holds Python's objects; copy the other fields")
    if dtype.names is not None:
        return name, offset, record_bits(dtype), "", dtype.itemsize, shape
    if not dtype.isnative:
        raise BufferError(
            f"the byte order of the field {name!r} is not this machine's; convert the array with "
            "x.astype(x.dtype.newbyteorder('='))"
        )
    is_long_double = dtype.type in (np.longdouble, np.clongdouble)
    word = None if is_long_double else _core.parse_dtype(dtype.name)
    return name, offset, word or 0, "" if word else dtype.str.lstrip("|"), dtype.itemsize, shape


def bits_of_descr(descr: Any) -> int:
    """For an array interface's list of fields."""
    dtype = numpy().lib.format.descr_to_dtype(descr)
    if not dtype.names:
        raise BufferError("DLPack has no dtype for the array interface's plain bytes")
    return record_bits(dtype)


@functools.cache
def record_dtype(word: int) -> Any:
    """A user gets only a copy, and so cannot rename this one's fields."""
    return dtype_named(_core.dtype_name(word))


def dtype_named(name: str) -> Any:
    import ast

    fields = ast.literal_eval(name)
    try:
        return numpy().dtype(fields)
    except TypeError:
        importlib.import_module("ml_dtypes")  # It teaches NumPy the other names.
        return numpy().dtype(fields)


def read_record(data: bytes, dtype: Any) -> Any:
    return numpy().frombuffer(data, dtype.dtype).item()


def as_lists(view: Any) -> Any:
    """Of a copy, since NumPy gives a field that has axes as an array over the same memory."""
    return view.to("numpy", copy=True).tolist()

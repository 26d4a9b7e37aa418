"""The view's own exchange table, called from ctypes and by tvm-ffi."""

import ctypes
import sys

import numpy as np
import pytest
import tvm_ffi
import tvm_ffi.libinfo

import dlspan
from dlpack_mocks import READ_ONLY, Managed, SetError, Source, Table, Tensor, capsule_pointer
from dlspan import StridedMemoryView
from resources import Tracking

ADDRESS = capsule_pointer(StridedMemoryView.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
TABLE = Table.from_address(ADDRESS)
PER_THREAD_STREAM = 2

# Functions in tvm-ffi's C convention, which get their memory and their stream from its runtime.
TVM_SOURCE = """
    #include <tvm/ffi/c_api.h>
    #include <tvm/ffi/extra/c_env_api.h>

    #define EXPORT(name) extern "C" TVM_FFI_DLL_EXPORT \\
      int __tvm_ffi_##name(void*, const TVMFFIAny* arguments, int, TVMFFIAny* result)

    static int releases = 0;

    EXPORT(twice) {
      DLTensor* x = TVMFFITensorGetDLTensorPtr(arguments[0].v_obj);
      if (TVMFFIEnvTensorAlloc(x, &result->v_ptr) != 0) return -1;
      result->type_index = kTVMFFITensor;
      auto* y = static_cast<float*>(TVMFFITensorGetDLTensorPtr(result->v_ptr)->data);
      for (int i = 0; i < x->shape[0]; ++i) y[i] = 2 * static_cast<float*>(x->data)[i];
      return 0;
    }

    // A tensor of a dtype that DLPack does not have.
    EXPORT(unknown) {
      static int64_t extent = 1;
      static DLManagedTensorVersioned tensor;
      tensor = {{1, 0}, nullptr, [](DLManagedTensorVersioned*) { ++releases; }, 0,
                {&extent, {kDLCPU, 0}, 1, {100, 8, 1}, &extent, &extent, 0}};
      result->type_index = kTVMFFITensor;
      return TVMFFITensorFromDLPackVersioned(&tensor, 0, 0, &result->v_ptr);
    }

    EXPORT(releases) {
      result->type_index = kTVMFFIInt;
      result->v_int64 = releases;
      return 0;
    }

    EXPORT(stream) {
      const DLDevice device = TVMFFITensorGetDLTensorPtr(arguments[0].v_obj)->device;
      result->type_index = kTVMFFIInt;
      result->v_ptr = TVMFFIEnvGetStream(device.device_type, device.device_id);
      return 0;
    }
"""


@pytest.fixture(scope="module")
def tvm_module():
    headers = [tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path()]
    library = tvm_ffi.libinfo.find_libtvm_ffi()
    return tvm_ffi.load_module(
        str(dlspan.build(TVM_SOURCE, include_dirs=headers, link_flags=[library]))
    )


class TableOnly(StridedMemoryView):
    __dlpack__ = None


def allocate(prototype):
    """The new tensor, or else the errors that were reported."""
    out, errors = ctypes.c_void_p(), []
    report = SetError(lambda context, *error: errors.append(error))
    failed = TABLE.allocate(prototype, out, None, report)
    return errors if failed else Managed.from_address(out.value)


def test_table_is_published_under_both_names():
    assert StridedMemoryView.__c_dlpack_exchange_api__ == ADDRESS
    assert (tuple(TABLE.version), TABLE.previous) == ((1, 4), None)


def test_owning_export_holds_the_view():
    view, out = dlspan.view(b"abcd")[::-2], ctypes.c_void_p()
    references = sys.getrefcount(view)
    assert TABLE.export_tensor(view, out) == 0
    managed = Managed.from_address(out.value)
    assert (managed.tensor.data, managed.tensor.strides[0]) == (view.ptr, -2)
    assert (managed.flags, sys.getrefcount(view)) == (READ_ONLY, references + 1)
    managed.release()
    assert sys.getrefcount(view) == references


def test_borrowing_export_describes_the_view():
    x, out = np.ones((2, 3), np.int16).T, Tensor()
    view = dlspan.view(x)
    assert TABLE.borrow_tensor(view, out) == 0
    assert out.summary() == {
        "data": x.ctypes.data,
        "device": (1, 0),
        "dtype": (0, 16, 1),
        "shape": (3, 2),
        "strides": (1, 3),
        "byte_offset": 0,
    }


def test_borrowing_export_refuses_what_needs_a_flag():
    for view, flag in ((dlspan.view(b"ab"), "read-only"), (dlspan.empty(2, "int4"), "padded")):
        with pytest.raises(BufferError, match=flag):
            TABLE.borrow_tensor(view, Tensor())


def test_exports_refuse_another_type():
    with pytest.raises(TypeError, match="got bytes"):
        TABLE.export_tensor(b"ab", ctypes.c_void_p())
    with pytest.raises(TypeError, match="got bytes"):
        TABLE.borrow_tensor(b"ab", Tensor())


def test_import_takes_the_tensor_over():
    source, out = Source((2,), byte_offset=4, flags=READ_ONLY), ctypes.c_void_p()
    assert TABLE.import_tensor(source.export(), out) == 0
    view = ctypes.cast(out, ctypes.py_object).value
    ctypes.pythonapi.Py_DecRef(out)
    assert (view.to("numpy").tolist(), view.readonly, source.deletions) == ([1, 2], True, 0)
    del view
    assert source.deletions == 1


@pytest.mark.parametrize("fields", [{"shape": (-1,)}, {"version": (2, 0)}])
def test_failed_import_leaves_the_tensor_to_the_caller(fields):
    source = Source(**fields)
    with pytest.raises(BufferError):
        TABLE.import_tensor(source.export(), ctypes.c_void_p())
    assert source.deletions == 0


def test_null_pointers_are_errors():
    view, source, out = dlspan.empty(2, "int8"), Source(), ctypes.c_void_p()
    for function, *arguments in [
        (TABLE.export_tensor, view, None),
        (TABLE.export_tensor, ctypes.py_object(), out),
        (TABLE.borrow_tensor, view, None),
        (TABLE.borrow_tensor, ctypes.py_object(), Tensor()),
        (TABLE.import_tensor, None, out),
        (TABLE.import_tensor, source.export(), None),
        (TABLE.current_stream, 1, 0, None),
    ]:
        with pytest.raises((ValueError, BufferError), match="null"):
            function(*arguments)
    assert allocate(None) == [(b"ValueError", b"the prototype is null")]
    assert TABLE.allocate(source.tensor, None, None, SetError()) == -1
    assert source.deletions == 0


def test_allocator_gives_aligned_row_major_memory():
    managed = allocate(Source((2, 3), (7, 7)).tensor)
    tensor = managed.tensor.summary()
    assert (tensor["shape"], tensor["strides"], tensor["data"] % 64) == ((2, 3), (3, 1), 0)
    managed.release()


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"shape": (-1,)}, b"ValueError"),
        ({"shape": None, "rank": 1}, b"ValueError"),
        ({"shape": (2**55,)}, b"MemoryError"),
        ({"dtype": (2, 7, 1)}, b"TypeError"),
        ({"device": (8, 0)}, b"ValueError"),
    ],
)
def test_allocator_reports_its_error_once(fields, kind):
    assert [error[0] for error in allocate(Source(**fields).tensor)] == [kind]


def test_allocator_reports_a_resources_error():
    class Dry(dlspan.MemoryResource):
        def allocate(self, size, *, stream=None):
            raise LookupError("the pool is dry")

    with Dry():
        assert allocate(Source().tensor) == [(b"LookupError", b"the pool is dry")]


def test_tvm_ffi_exports_allocates_and_imports_through_the_table(tvm_module):
    with Tracking() as resource:
        result = tvm_module.twice(TableOnly(np.float32([1, 2])))
    assert type(result) is StridedMemoryView
    assert (result.to("numpy").tolist(), resource.holds(result)) == ([2, 4], True)
    del result
    assert (resource.live, len(resource.freed_on)) == ({}, 1)


def test_tvm_ffi_keeps_a_tensor_that_the_table_refuses(tvm_module):
    result = tvm_module.unknown(TableOnly(np.float32([1])))
    assert isinstance(result, tvm_ffi.Tensor)
    assert tvm_module.releases() == 0
    del result
    assert tvm_module.releases() == 1


def test_tvm_ffi_gets_the_current_stream(tvm_module):
    view = TableOnly(Source(device=(2, 0)).capsule(), -1)
    assert tvm_module.stream(view) == 0
    with dlspan.use_stream(PER_THREAD_STREAM):
        assert tvm_module.stream(view) == PER_THREAD_STREAM

from cpython.object cimport PyObject

from dlspan.capi cimport *

cdef const DlsPython* api = dls_import_python()
cdef DlsType floats = dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_CONTIGUOUS, 0)
cdef const DlsSignature* vector = api.declare("doubled", "x[n]", &floats, 1)


def doubled(x, like=None):
    cdef PyObject* argument = <PyObject*>x
    cdef const DlsTensor* source
    cdef Py_ssize_t i
    call = api.begin(0)
    api.read(call, vector, &argument, &source)
    cdef DlsManagedTensor* y = api.allocate(call, &floats, 1, source.shape)
    with nogil:
        for i in range(source.shape[0]):
            (<float*>y.tensor.data)[i] = 2 * (<const float*>source.data)[i]
    return api.wrap(call, y, like)


def view_if_vector(x):
    """Calls every function that `doubled` does not."""
    cdef PyObject* argument = <PyObject*>x
    cdef const DlsTensor* source
    cdef DlsDevice device
    cdef void* stream
    call = api.begin(DLS_CALL_CURRENT)
    assert api.current() == <PyObject*>call
    if not api.match(call, vector, &argument, &source):
        return None
    api.commit(call, source)
    api.stream(call, &device, &stream)
    assert device.type == DLS_CPU
    return api.view_memory(source, DLS_FLAG_READ_ONLY, api.view(x), stream)

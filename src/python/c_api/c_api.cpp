#include "python/c_api/c_api.hpp"

#include <dlspan/python.h>

#include "core/tensor/validate.hpp"
#include "python/c_api/foreign_call.hpp"
#include "python/cpython/function.hpp"
#include "python/cpython/gil.hpp"
#include "python/cpython/pointers.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

struct CallObject {
  PyObject base;
  bool is_current;
  CallObject* outer;
  ForeignCall call;
};

PyTypeObject* call_type = nullptr;
thread_local CallObject* innermost = nullptr;
CallObject* spare = nullptr;  // Allocating one is a sixth of a bound function's call.

ForeignCall& call_of(PyObject* object) {
  if (object == nullptr || Py_TYPE(object) != call_type) [[unlikely]] {
    fail(DLS_TYPE_ERROR, "expected a call from dlspan's begin()");
  }
  return reinterpret_cast<CallObject*>(object)->call;
}

void deallocate(PyObject* self) {
  const Ref type = Ref::steal(as_object(Py_TYPE(self)));
  auto* object = reinterpret_cast<CallObject*>(self);
  if (object->is_current) {
    // Coroutine libraries switch stacks within a thread, so calls may end in any order.
    CallObject** link = &innermost;
    while (*link != nullptr && *link != object) link = &(*link)->outer;
    if (*link != nullptr) *link = object->outer;
  }
  {
    const ExceptionScope pending;
    object->call.~ForeignCall();
  }
  PyObject_Free(has_gil ? std::exchange(spare, object) : object);
}

const DlsSignature* declare(const char* function, const char* signature, const DlsType* types,
                            std::int32_t count) {
  if (count < 0 || count > UINT16_MAX) {
    fail(DLS_VALUE_ERROR, "cannot declare ", count, " tensors");
  }
  if (count > 0) present(types, "the array of types");
  return new DlsSignature(&present(function, "the name"), &present(signature, "the signature"),
                          {types, std::size_t(count)});
}

PyObject* begin(std::uint32_t flags) {
  void* memory = has_gil && spare != nullptr ? std::exchange(spare, nullptr)
                                             : PyObject_Malloc(sizeof(CallObject));
  if (memory == nullptr) return PyErr_NoMemory();
  auto* object =
      reinterpret_cast<CallObject*>(PyObject_Init(static_cast<PyObject*>(memory), call_type));
  new (&object->call) ForeignCall((flags & DLS_CALL_BORROWS) != 0, (flags & DLS_CALL_PINS) != 0);
  object->is_current = (flags & DLS_CALL_CURRENT) != 0;
  if (object->is_current) object->outer = std::exchange(innermost, object);
  return &object->base;
}

const Kernel& kernel_of(const DlsSignature* signature, PyObject* const* objects,
                        const DlsTensor** tensors) {
  const Kernel& kernel = present(signature, "the signature").kernel;
  if ((objects == nullptr || tensors == nullptr) && kernel.parameter_count > 0) {
    fail(DLS_VALUE_ERROR, "the array of objects or of tensors is null");
  }
  return kernel;
}

void read(PyObject* call, const DlsSignature* signature, PyObject* const* objects,
          const DlsTensor** tensors) {
  call_of(call).read(kernel_of(signature, objects, tensors), objects, tensors);
}

bool match(PyObject* call, const DlsSignature* signature, PyObject* const* objects,
           const DlsTensor** tensors) {
  return call_of(call).match(kernel_of(signature, objects, tensors), objects, tensors);
}

void commit(PyObject* call, const DlsTensor* tensor) {
  call_of(call).commit(present(tensor, "the tensor"));
}

void stream(PyObject* call, DlsDevice* device, void** handle) {
  present(device, "the device's pointer") = call_of(call).caller().device;
  present(handle, "the stream's pointer") = call_of(call).caller().stream;
}

Owned allocate(PyObject* call, const DlsType* type, std::int32_t rank, const std::int64_t* shape) {
  return call_of(call).allocate(present(type, "the type"), rank, shape);
}

Ref wrap(PyObject* call, DlsManagedTensor* tensor, PyObject* like) {
  Owned owned(tensor);
  if (!is_given(call)) return ForeignCall(false).wrap(std::move(owned), like);
  return call_of(call).wrap(std::move(owned), like);
}

Ref view(PyObject* object) { return make_view(&present(object, "the object")); }

Ref view_memory(const DlsTensor* tensor, std::uint64_t flags, PyObject* owner, void* ready) {
  Arena arena;
  TensorRef described;
  import_tensor(present(tensor, "the tensor"), flags, described, arena);
  Ref object = new_view(view_type);
  View& made = view_of(object);
  made.describe(described);
  if (is_given(owner)) made.exporter = Ref::borrow(owner);
  if (is_cuda_memory(described.device)) made.set_stream({ready, {}});
  return object;
}

PyObject* current() { return reinterpret_cast<PyObject*>(innermost); }

/// Runs one of the caller's functions that need no GIL, and takes that only to raise.
int without_gil(PyObject* call, const auto& run) {
  try {
    Invocation& caller = call_of(call).caller();
    const int status = run(caller);
    if (status != DLS_OK) caller.rethrow_interruption();
    return status;
  } catch (const std::exception& error) {
    const GilAcquire gil;
    raise_current(error);
    return -1;
  }
}

int parallel_for(PyObject* call, std::int64_t count, std::int64_t grain, DlsLoopBody body,
                 void* data) {
  return without_gil(call, [&](Invocation& caller) {
    if (body == nullptr) fail(DLS_VALUE_ERROR, "the loop's body is null");
    return caller.run_loop(count, grain, body, data);
  });
}

int check_interrupt(PyObject* call) {
  return without_gil(call, [](Invocation& caller) { return caller.check_for_stop(); });
}

constexpr DlsPython functions{.size = sizeof(DlsPython),
                              .version = DLS_PYTHON_VERSION,
                              .declare = entry_point<declare>,
                              .begin = begin,
                              .read = entry_point<read>,
                              .match = entry_point<match>,
                              .commit = entry_point<commit>,
                              .stream = entry_point<stream>,
                              .allocate = entry_point<allocate>,
                              .wrap = entry_point<wrap>,
                              .view = entry_point<view>,
                              .view_memory = entry_point<view_memory>,
                              .current = current,
                              .parallel_for = parallel_for,
                              .check_interrupt = check_interrupt};

}  // namespace

void add_c_api(PyObject* module) {
  call_type = TypeParts(slot(Py_tp_dealloc, deallocate))
                  .make("dlspan._core.Call", sizeof(CallObject), Py_TPFLAGS_DISALLOW_INSTANTIATION);
  const Ref capsule =
      Ref::own(PyCapsule_New(const_cast<DlsPython*>(&functions), DLS_PYTHON_CAPSULE, nullptr));
  checked(PyModule_AddObjectRef(module, "_C_API", capsule));
  checked(PyModule_AddIntConstant(module, "c_api_version", DLS_PYTHON_VERSION));
  checked(PyModule_AddIntConstant(module, "abi_version", DLS_ABI_VERSION_WITH_FEATURES));
}

}  // namespace dlspan::python

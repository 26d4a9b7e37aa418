// JAX arrays. They are immutable, which their legacy capsules cannot say.
#include "python/frameworks/jax/jax.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"

namespace dlspan::python {
namespace {

constinit const Hook export_in_order("jax_export_in_order");
constinit const Hook host_export("jax_host_export");

/// False for a dtype of ml_dtypes, whose export as a buffer would only fail, and slowly.
bool may_have_buffer(PyObject* object) {
  static constexpr int first_user_dtype = 256;
  static constinit const std::array path = constants({"aval", "dtype", "num"});
  Ref found = Ref::borrow(object);
  for (const Constant& name : path) {
    found = Ref::steal(PyObject_GetAttr(found, name));
    if (found) continue;
    ignore_refusal();
    return true;
  }
  return to_small_integer(found) < first_user_dtype;
}

/// A capsule if the array is whole and on the host, or else null. A Python frame for these steps
/// would be a sixth of the call.
Ref export_on_host(PyObject* array) {
  enum Step { sharding_of, single_device, shard_of, platform_of, export_shard };
  PyObject* const steps = host_export;
  if (steps == Py_None) return {};
  const Ref sharding = call(item_of(steps, sharding_of), array);
  if (as_object(Py_TYPE(sharding.get())) != item_of(steps, single_device) &&
      to_integer(attribute(sharding, "num_devices")) != 1) {
    return {};
  }
  // As `__dlpack__` does, since deleting an array that is itself exported aborts the process. This
  // also raises for a deleted one.
  const Ref shard = call(item_of(steps, shard_of), array);
  if (to_text(call(item_of(steps, platform_of), shard)) != "cpu") return {};
  return call(item_of(steps, export_shard), shard);
}

void read_through_dlpack(PyObject* object, TensorRef& tensor, ImportState& imported,
                         const Request& request, bool has_numpys_dtype) {
  try {
    // The hooks import JAX, which may still be importing itself.
    const bool may_ask = host_export.if_found() != nullptr || imported_type("jax", "Array");
    if (const Ref capsule = may_ask && !has_numpys_dtype ? export_on_host(object) : Ref()) {
      read_capsule(capsule, tensor, imported.owner, request.arena);
      // All that its destructor would now do is to raise an exception and clear it.
      checked(PyCapsule_SetDestructor(capsule, nullptr));
      return;
    }
    const Device device = to_device(call(attribute(object, "__dlpack_device__")));
    // JAX would take -1 for a handle. Given no stream, it waits for the array on the host.
    if (device == cpu || (request.stream != nullptr && !request.stream->handle)) {
      return read_capsule(call(attribute(object, "__dlpack__")), tensor, imported.owner,
                          request.arena);
    }
    const Ref pair = may_ask && device.type == DLS_CUDA
                         ? call(export_in_order, object, to_python(device.id))
                         : none();
    if (!is_given(pair)) return read_dlpack(object, tensor, imported, request);
    // XLA frees and donates in the order of that stream, so a fence can stand in for a hold,
    // which would make donation fail.
    read_capsule(item_of(pair, 0), tensor, imported.owner, request.arena);
    imported.producer = {.stream = to_stream(item_of(pair, 1)), .is_private = true};
  } catch (const PythonError&) {
    Ref original = take_exception();
    if (is_true(call(attribute(object, "is_deleted")))) {
      fail(DLS_BUFFER_ERROR, "the JAX array was deleted or donated");
    }
    restore_exception(std::move(original));
    fail_exchange("JAX cannot export this array");
  }
}

void read_jax(PyObject* object, TensorRef& tensor, ImportState& imported, const Request& request) {
  // The buffer export is fast and public, but only for NumPy's own dtypes on the host.
  const bool has_numpys_dtype = may_have_buffer(object);
  if (has_numpys_dtype) imported.owner.object = Ref::steal(PyMemoryView_FromObject(object));
  if (imported.owner.object) {
    read_memoryview(imported.owner, tensor, request.arena);
  } else {
    ignore_refusal();
    read_through_dlpack(object, tensor, imported, request, has_numpys_dtype);
  }
  // A capsule has the number of JAX's CPU device, which to all others is the one host.
  if (tensor.device.type == DLS_CPU) tensor.device = cpu;
  tensor.readonly = true;
}

}  // namespace

const Reader* jax_reader(PyTypeObject* type) {
  if (!is_subclass(type, "jax._src.array", "ArrayImpl")) return nullptr;
  return &interned<SimpleReader>("JAX (buffer protocol, else __dlpack__)", read_jax,
                                 &jax_framework());
}

}  // namespace dlspan::python

#include "python/tvm_ffi/runtime.hpp"

#include <cstring>
#include <dlspan/error.hpp>
#include <mutex>

#include "core/platform/symbols.hpp"

namespace dlspan::tvm_ffi {
namespace {

// Kernels built for tvm-ffi find its functions in the global scope, so we find the same ones.
template <class Function>
void bind(Function*& function, const char* name) {
  function = find_global_function<Function>(name);
  if (function == nullptr) {
    fail(DLS_LOAD_ERROR, "the tvm-ffi in this process has no ", name, "; upgrade apache-tvm-ffi");
  }
}

void check_version() {
  void (*get_version)(Version*) = nullptr;
  bind(get_version, "TVMFFIGetVersion");
  Version found{};
  get_version(&found);
  if (found.major == known_version.major && found.minor == known_version.minor) return;
  fail(DLS_LOAD_ERROR, "this process has tvm-ffi ", found.major, ".", found.minor, ".", found.patch,
       ", but dlspan knows only the ABI of ", known_version.major, ".", known_version.minor,
       "; upgrade dlspan, or install that version of apache-tvm-ffi");
}

/// It is held for good.
Object* registered(const char* name) {
  int (*find)(const Bytes*, Object**) = nullptr;
  bind(find, "TVMFFIFunctionGetGlobal");
  const Bytes key{name, std::strlen(name)};
  Object* function = nullptr;
  check(find(&key, &function));
  if (function == nullptr) fail(DLS_LOAD_ERROR, "the tvm-ffi in this process has no ", name);
  return function;
}

}  // namespace

void find_runtime() {
  static std::mutex mutex;  // No Python code runs under it.
  const std::scoped_lock lock(mutex);
  if (runtime.array_item != nullptr) return;
  check_version();
  bind(runtime.call, "TVMFFIFunctionCall");
  bind(runtime.retain, "TVMFFIObjectIncRef");
  bind(runtime.release, "TVMFFIObjectDecRef");
  bind(runtime.take_error, "TVMFFIErrorMoveFromRaised");
  bind(runtime.make_text, "TVMFFIStringFromByteArray");
  bind(runtime.facts_of, "TVMFFIGetTypeInfo");
  bind(runtime.set_stream, "TVMFFIEnvSetStream");
  bind(runtime.set_allocator, "TVMFFIEnvSetDLPackManagedTensorAllocator");
  runtime.make_array = registered("ffi.Array");
  runtime.array_size = registered("ffi.ArraySize");
  runtime.array_item = registered("ffi.ArrayGetItem");
}

void throw_raised(int status) {
  if (status == raised_in_python) throw ForeignError(raised_in_python_kind, "");
  Object* raised = nullptr;
  runtime.take_error(&raised);
  if (raised == nullptr) fail(DLS_RUNTIME_ERROR, "the function failed without saying why");
  const OwnedValue owner = OwnedValue::steal(raised);
  const auto& [head, kind, message] = owner.as<ErrorObject>();
  throw ForeignError({kind.data, kind.size}, {message.data, message.size});
}

OwnedValue OwnedValue::steal(Object* object) {
  OwnedValue value;
  value.tag = object->tag;
  value.object = object;
  return value;
}

OwnedValue OwnedValue::borrow(Object* object) {
  runtime.retain(object);
  return steal(object);
}

std::string_view name_of(Tag tag) {
  const Bytes& name = runtime.facts_of(tag)->name;
  return {name.data, name.size};
}

}  // namespace dlspan::tvm_ffi

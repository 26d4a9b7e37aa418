#include "python/interop/registry.hpp"

#include <array>
#include <cstdlib>

#include "python/cpython/function.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/protocols.hpp"

namespace dlspan::python {
namespace {

// After the frameworks, the first of these that claims a type reads it.
constexpr std::array protocols{table_reader, dlpack_reader, capsule_reader, buffer_reader};

std::span<const Registration> registrations;

unsigned version_of(PyTypeObject* type) {
#if PY_VERSION_HEX >= 0x030C0000
  PyUnstable_Type_AssignVersionTag(type);
#else
  static constinit const Constant any_name("__dlpack__");
  _PyType_Lookup(type, any_name);  // A lookup assigns the tag.
#endif
  return type->tp_version_tag;
}

const Reader& protocol_reader(PyTypeObject* type) {
  for (const auto protocol : protocols) {
    if (const Reader* reader = protocol(type)) return *reader;
  }
  return instance_reader();
}

const Reader& first_to_claim(PyTypeObject* type) {
  for (const Registration& each : registrations) {
    if (const Reader* reader = each.reader(type)) return *reader;
  }
  return protocol_reader(type);
}

class RefusingReader final : public Reader {
 public:
  RefusingReader(const char* reader_name, const Framework* owner, const char* reason) noexcept
      : Reader(reader_name, owner), reason_(reason) {}

  void read(PyObject* object, TensorRef& /*tensor*/, ImportState& /*imported*/,
            const Request& /*request*/) const override {
    fail(DLS_BUFFER_ERROR, type_name(object), reason_);
  }

 private:
  const char* reason_;
};

class TracerReader final : public Reader {
 public:
  TracerReader(const Reader* by_protocol, const Constant* adapter) noexcept
      : Reader(by_protocol->name), by_protocol_(*by_protocol), adapter_(*adapter) {}

  // The tracer's own refusal says the most.
  void read(PyObject* object, TensorRef& tensor, ImportState& imported,
            const Request& request) const override {
    by_protocol_.read(object, tensor, imported, request);
  }

  [[nodiscard]] ModeMask active_modes(std::span<PyObject* const> /*objects*/,
                                      ModeMask mode_mask) const override {
    return mode_mask & dispatch_mode::stand_in;
  }

  [[nodiscard]] PyObject* adapter() const override { return adapter_; }

 private:
  const Reader& by_protocol_;
  const Constant& adapter_;
};

std::string all_names() {
  std::string text;
  for (const Registration& each : registrations) {
    if (each.framework != nullptr) text += concat("'", each.name, "', ");
  }
  return text;
}

Ref reader_name(PyObject* /*module*/, PyObject* type) {
  if (!PyType_Check(type)) fail(DLS_TYPE_ERROR, "expected a type, got ", type_name(type));
  return to_python(reader_for(as_type(type)).name);
}

}  // namespace

const TensorRule* Reader::bind(const TensorRule* rule, const Objects& /*objects*/,
                               RoomyReading* /*room*/, Checker& /*checker*/,
                               ModeMask /*mode_mask*/) const {
  return rule;
}

std::span<const Registration> registered_frameworks() { return registrations; }

const Reader& choose_reader(PyTypeObject* type) {
  const Ref alive = Ref::borrow(as_object(type));
  const unsigned version = version_of(type);
  const Reader* reader = &first_to_claim(type);
  if (reader_cache.is_full()) reader_cache.clear();
  reader_cache.add(version, reader);
  return *reader;
}

const Framework& to_framework(PyObject* target) {
  const bool is_name = PyUnicode_Check(target);
  for (const Registration& each : registrations) {
    if (each.framework == nullptr) continue;
    if (is_name ? to_text(target) == each.name
                : each.abstract_type != nullptr && PyType_Check(target) &&
                      target == imported_type(each.name, each.abstract_type)) {
      return each.framework();
    }
  }
  if (is_name) {
    fail(DLS_VALUE_ERROR, "'", to_text(target), "' is no framework; use ", all_names(),
         "or an array type");
  }
  PyTypeObject* type = PyType_Check(target) ? as_type(target) : Py_TYPE(target);
  if (const Framework* framework = reader_for(type).framework_of(type)) {
    return framework->has_host_devices() ? framework->beside({&target, 1}) : *framework;
  }
  fail(DLS_TYPE_ERROR, "cannot make a ", type->tp_name, "; use ", all_names(),
       "a type with a DLPack exchange table, or an array that has __array_namespace__");
}

const Framework* importing_framework() {
  static constinit const Constant name_key("__name__");
  PyObject* globals = PyEval_GetGlobals();
  PyObject* name = globals != nullptr ? PyDict_GetItem(globals, name_key) : nullptr;
  if (name == nullptr || !PyUnicode_Check(name)) return nullptr;
  for (const Registration& each : registrations) {
    if (each.importing_module != nullptr &&
        PyUnicode_CompareWithASCIIString(name, each.importing_module) == 0) {
      return &each.framework();
    }
  }
  return nullptr;
}

const Reader& refusing_reader(const char* name, const Framework* owner, const char* reason) {
  return interned<RefusingReader>(name, owner, reason);
}

const Reader* tracer_reader(PyTypeObject* type, const char* module, const char* name,
                            const Constant& adapter) {
  if (!is_subclass(type, module, name)) return nullptr;
  return &interned<TracerReader>(&protocol_reader(type), &adapter);
}

bool is_subclass(PyTypeObject* type, const char* module, const char* name) {
  const Ref base = imported_type(module, name);
  return base && PyType_IsSubtype(type, as_type(base)) != 0;
}

bool overrides(PyTypeObject* type, PyObject* base, const char* name) {
  const Ref order = attribute(as_object(type), "__mro__");
  const Ref key = to_python(name);
  for (Py_ssize_t i = 0; item_of(order, i) != base; ++i) {
    if (checked(PySequence_Contains(attribute(item_of(order, i), "__dict__"), key)) != 0) {
      return true;
    }
  }
  return false;
}

void add_registry(PyObject* module, std::span<const Registration> frameworks) {
  registrations = frameworks;
  const char* setting = std::getenv("DLSPAN_NATIVE_READERS");
  native_readers = setting == nullptr || std::string_view(setting) != "0";
  add_functions(module, {method<reader_name>("reader_name")});
  checked(PyModule_AddObjectRef(module, "native_readers", to_python(native_readers)));
}

}  // namespace dlspan::python

#include "python/kernel/kernel_object.hpp"

#include <algorithm>

#include "core/signature/classes.hpp"
#include "core/signature/library.hpp"
#include "python/cpython/function.hpp"
#include "python/kernel/adapter.hpp"
#include "python/kernel/caller.hpp"
#include "python/kernel/description.hpp"
#include "python/kernel/scalar_call.hpp"

namespace dlspan::python {
namespace {

constinit const Hook make_result_type("result_type");
constinit const Hook make_signature("python_signature");
constinit const Hook make_function("as_function");
constinit const Hook make_doc("docstring");
constinit const Hook reduce_kernel("reduce_kernel");
constinit const Hook find_bridge("torch_bridge_of");

PyTypeObject* kernel_type = nullptr;
/// For kernels that are a module's functions. `inspect` knows a function by its `__get__`, which on
/// every kernel would change what one means in the body of an Enum.
PyTypeObject* function_type = nullptr;
PyTypeObject* method_type = nullptr;

/// Without the class, if it has one.
Ref name(PyObject* self) {
  const std::string& whole = state_of(self).kernel.name;
  return to_python(whole.substr(whole.find('.') + 1));
}

Ref qualified_name(PyObject* self) { return to_python(state_of(self).kernel.name); }
Ref has_objects(PyObject* self) { return to_python(state_of(self).kernel.plans[0].has_objects); }
Ref has_callbacks(PyObject* self) {
  return to_python(state_of(self).kernel.plans[0].has_callbacks);
}
Ref is_getter(PyObject* self) {
  return to_python(state_of(self).kernel.accessor == DLS_EXPORT_GETTER);
}
Ref as_function(PyObject* self) { return call(make_function, self); }

Ref has_records(PyObject* self) {
  const auto has_any = [](const Plan& plan) { return !records_of(*plan.function).empty(); };
  return to_python(std::ranges::any_of(state_of(self).kernel.plans, has_any));
}

Ref signature(PyObject* self) { return to_python(state_of(self).kernel.signature); }
Ref path(PyObject* self) { return attribute(state_of(self).file, "path"); }
Ref file(PyObject* self) { return Ref::borrow(state_of(self).file); }
Ref description(PyObject* self) { return describe_kernel(state_of(self).kernel); }
Ref doc(PyObject* self) { return call(make_doc, self); }
Ref release_gil(PyObject* self) { return to_python(state_of(self).release_gil.load()); }

Ref python_signature(PyObject* self) {
  return made_once(self, state_of(self).signature, [&] { return call(make_signature, self); });
}

void set_release_gil(PyObject* self, PyObject* value, void* /*closure*/) {
  if (value == nullptr || !PyBool_Check(value)) {
    fail(DLS_TYPE_ERROR, "release_gil is True or False");
  }
  state_of(self).release_gil = value == Py_True;
}

/// None, or the backward's name, whether it is vectorized, and the policy for autocast.
Ref declaration(PyObject* self) {
  const Promises& promises = state_of(self).kernel.promises;
  const auto unless_empty = [](const std::string& text) {
    return text.empty() ? none() : to_python(text);
  };
  if (!promises.is_pure) return none();
  return make_tuple(unless_empty(promises.backward), to_python(promises.is_vectorized),
                    unless_empty(promises.autocast));
}

Ref mode_of(PyObject* self) { return to_python(state_of(self).mode.load()); }

void set_mode(PyObject* self, PyObject* value, void* /*closure*/) {
  state_of(self).mode = value != nullptr ? static_cast<Mode>(to_integer(value)) : 0;
}

Ref traceable(PyObject* self) {
  const ObjectLock lock(self);
  return state_of(self).traceable;
}

int set_traceable(PyObject* self, PyObject* value, void* /*closure*/) {
  Ref other = value != nullptr ? Ref::borrow(value) : none();
  Ref recorder;
  const ObjectLock lock(self);
  std::swap(state_of(self).traceable, other);
  std::swap(state_of(self).recorder, recorder);
  return 0;
}

template <bool IsPinned>
Ref like(PyObject* self) {
  const auto& fallback = state_of(self).fallback;
  const bool is_set = fallback && (fallback->pinned() != nullptr) == IsPinned;
  return is_set ? Ref::borrow(fallback->like()) : none();
}

// Dynamo runs a property in C instead of tracing it, and guards on what it gives.
Ref torch_bridge(PyObject* self) {
  return imported_type("torch", "Tensor") ? call(find_bridge, self) : none();
}

Ref reduce(PyObject* self) { return call(reduce_kernel, self, state_of(self).file); }

Ref copy(PyObject* self) {
  const KernelState& state = state_of(self);
  Ref result = new_kernel(state.kernel, state.file);
  state_of(result).release_gil = state.release_gil.load();
  state_of(result).mode = state.mode.load();
  state_of(result).traceable = traceable(self);
  state_of(result).fallback = state.fallback;
  state_of(result).classes = state.classes;
  return result;
}

/// A copy for a library that was loaded with this `like=` and `results=`, which may be None.
Ref copy_for_library(PyObject* self, PyObject* like, PyObject* results, PyObject* classes) {
  const bool is_pinned = is_given(results);
  if (is_pinned && is_given(like))
    fail(DLS_TYPE_ERROR, "a library takes like= or results=, not both");
  Ref result = copy(self);
  state_of(result).classes = Ref::borrow(classes);
  try {
    auto& fallback = state_of(result).fallback;
    fallback.reset();
    if (is_pinned || is_given(like)) fallback.emplace(is_pinned ? results : like, is_pinned);
  } catch (const std::exception&) {
    rethrow_at(is_pinned ? "results" : "like");
  }
  return result;
}

Ref repr(PyObject* self) {
  const Kernel& kernel = state_of(self).kernel;
  return to_python(concat("<dlspan.Kernel ", kernel.name, ": ", kernel.signature, ">"));
}

// A property named `__module__` would hide the type's own.
PyObject* function_attribute(PyObject* self, PyObject* name) {
  if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "__module__") == 0) {
    return PyObject_GetAttrString(state_of(self).file, "module");
  }
  return PyObject_GenericGetAttr(self, name);
}

PyObject* never_bind(PyObject* self, PyObject* /*instance*/, PyObject* /*owner*/) {
  return Ref::borrow(self).release();
}

PyObject* bind(PyObject* self, PyObject* instance, PyObject* /*owner*/) {
  return is_given(instance) ? PyMethod_New(self, instance) : Ref::borrow(self).release();
}

Ref describe_class(const DlsClass& type) {
  return make_tuple(to_python(name_of(type)), to_python(type.doc != nullptr ? type.doc : ""),
                    to_python(reinterpret_cast<std::uintptr_t>(&type)));
}

Ref load_kernels(PyObject* /*module*/, PyObject* library_file) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(library_file, static_cast<void*>(&encoded)) == 0) throw_python_error();
  const Ref bytes = Ref::steal(encoded);
  const bool may_copy = attribute(library_file, "may_be_overwritten").get() == Py_True;
  std::string code;
  // With the GIL, as for an import, so that no other thread forks with a library half loaded.
  const Library& library = Library::load(PyBytes_AS_STRING(encoded), may_copy, &code);
  const auto& kernels = library.kernels();
  const auto& classes = library.classes();
  return make_tuple(
      tuple_of(std::ssize(kernels), [&](auto i) { return new_kernel(kernels[i], library_file); }),
      tuple_of(std::ssize(classes), [&](auto i) { return describe_class(*classes[i]); }),
      to_python(reinterpret_cast<std::uintptr_t>(&library)), to_bytes(code));
}

/// Makes these what `__call__` and a method's `__get__` find by name, and leaves the types' slots
/// as they are.
Ref show_slots(PyObject* /*module*/, PyObject* call, PyObject* get) {
  checked(PyDict_SetItemString(method_type->tp_dict, "__get__", get));
  for (PyTypeObject* type : {kernel_type, function_type, method_type}) {
    checked(PyDict_SetItemString(type->tp_dict, "__call__", call));
    PyType_Modified(type);
  }
  return none();
}

}  // namespace

KernelState::KernelState(const Kernel& source, PyObject* its_file)
    : kernel(source), file(Ref::borrow(its_file)), release_gil(!source.keeps_gil) {}

Ref result_type_of(const Kernel& kernel, const std::vector<std::string>& fields) {
  return call(make_result_type, to_python(kernel.name),
              tuple_of(std::ssize(fields), [&](auto i) { return to_python(fields[i]); }));
}

Ref new_kernel(const Kernel& kernel, PyObject* file) {
  const bool has_module = attribute(file, "module").get() != Py_None;
  PyTypeObject* type = has_module ? function_type : kernel_type;
  auto* object = PyObject_New(KernelObject, receiver_of(kernel) != nullptr ? method_type : type);
  if (object == nullptr) throw_python_error();
  object->call = vectorcall_for(kernel);
  object->weak_references = nullptr;
  new (&object->state) KernelState(kernel, file);
  Ref result = Ref::steal(&object->base);

  KernelState& state = object->state;
  const auto add_name = [&](const char* name) {
    state.names.push_back(Ref::own(PyUnicode_InternFromString(name)).release());
  };
  for (int i = 0; i < kernel.first_scratch; ++i) add_name(kernel.parameters[i].name.c_str());
  add_name("like");
  if (!kernel.result_names.empty()) state.result_type = result_type_of(kernel, kernel.result_names);
  return result;
}

bool is_kernel(PyObject* object) { return PyObject_TypeCheck(object, kernel_type) != 0; }

const KernelState& to_kernel(PyObject* object) {
  if (is_kernel(object)) return state_of(object);
  fail(DLS_TYPE_ERROR, "expected a dlspan.Kernel, got ", type_name(object));
}

void add_kernels(PyObject* module) {
  // Each derived type repeats these, or it would get a `__doc__` and a deallocator of its own.
  const TypeParts shared(
      property<name>("__name__"), property<qualified_name>("__qualname__"),
      property<doc>("__doc__"), property<python_signature>("__signature__"),
      property<signature>("signature", "The signature as it was exported."),
      property<path>("path", "The file of the kernel's library, or None for a wrapped function."),
      property<file>("_file"), property<description>("_description"),
      property<declaration>("_declaration"), property<torch_bridge>("_operator"),
      property<like<false>>("_like"), property<like<true>>("_results"),
      property<is_getter>("_is_getter"), property<has_objects>("_has_objects"),
      property<has_callbacks>("_has_callbacks"), property<has_records>("_has_records"),
      property<mode_of>("_mode", nullptr, entry_point<set_mode>),
      property<traceable>("_traceable", nullptr, set_traceable),
      property<release_gil>(
          "release_gil",
          "Whether the kernel runs without the GIL. Set it to False for a very short kernel.",
          entry_point<set_release_gil>),
      slot(Py_tp_call, PyVectorcall_Call), slot(Py_tp_dealloc, destroy_instance<KernelObject>));
  const auto make = [&](const char* name, unsigned flags, auto... rows) {
    TypeParts parts = shared;
    parts.add(rows...);
    flags |= Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_BASETYPE;
    return parts.make(name, sizeof(KernelObject), flags, as_object(kernel_type));
  };
  kernel_type = make("dlspan.Kernel", 0, method<reduce>("__reduce__"), method<copy>("__copy__"),
                     method<copy_for_library>("_for_library"), method<call_in_mode>("_call"),
                     method<resolve_method>("_resolve"), slot(Py_tp_repr, entry_point<repr>),
                     FieldOffset{"__vectorcalloffset__", offsetof(KernelHead, call)},
                     FieldOffset{"__weaklistoffset__", offsetof(KernelHead, weak_references)});
  checked(PyModule_AddType(module, kernel_type));
  function_type =
      make("dlspan.ModuleKernel", 0, slot(Py_tp_descr_get, never_bind),
           slot(Py_tp_getattro, function_attribute), property<as_function>("__wrapped__"));
  // With this flag, `object.method(...)` makes no bound method.
  method_type = make("dlspan.Method", Py_TPFLAGS_METHOD_DESCRIPTOR, slot(Py_tp_descr_get, bind),
                     property<as_function>("__wrapped__"));

  add_functions(module, {method<load_kernels>("load_kernels"), method<show_slots>("show_slots")});
}

}  // namespace dlspan::python

// Python functions written in C++: their arguments, and their place in a method table.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "core/call/keywords.hpp"
#include "python/cpython/errors.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// The arguments of a vectorcall.
struct Arguments {
  PyObject* const* values;
  Py_ssize_t positional;
  PyObject* keywords;
};

/// Puts each argument in the slot of its name, and null in the others. `names` are interned, and
/// the first `max_positional` may be passed by position. Throws Python's usual TypeErrors.
void arrange(std::string_view function, std::span<PyObject* const> names, int max_positional,
             const Arguments& arguments, PyObject** slots);

/// The parameters of one function. Make it a static local: it is initialised at compile time, since
/// a thread that waits at a static's guard would hold up free-threaded Python's collector.
template <std::size_t N>
class Parameters {
 public:
  constexpr Parameters(const char* function, const char* const (&names)[N], int required,
                       int max_positional = N)
      : function_(function),
        names_(constants(names)),
        required_(required),
        max_positional_(max_positional) {}

  /// Borrowed references, null where nothing was passed.
  std::array<PyObject*, N> operator()(const Arguments& arguments) const {
    std::array<PyObject*, N> names;
    for (std::size_t i = 0; i < N; ++i) names[i] = names_[i];
    std::array<PyObject*, N> slots;
    arrange(function_, names, max_positional_, arguments, slots.data());
    for (int i = 0; i < required_; ++i) {
      if (slots[i] == nullptr) fail_missing(function_, to_text(names[i]));
    }
    return slots;
  }

 private:
  std::string_view function_;
  std::array<Constant, N> names_;
  int required_;
  int max_positional_;
};

/// A method table's row. `self` is the instance, the class under METH_CLASS, or the module.
template <Ref (*Function)(PyObject* self, const Arguments&)>
PyMethodDef method(const char* name, const char* doc = nullptr, int flags = 0) noexcept {
  const auto entry =
      +[](PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* keywords) {
        return guarded([&] { return Function(self, {values, positional, keywords}); });
      };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)),
          METH_FASTCALL | METH_KEYWORDS | flags, doc};
}

/// The same for a function of `self` alone.
template <Ref (*Function)(PyObject* self)>
PyMethodDef method(const char* name, const char* doc = nullptr) noexcept {
  return {name, [](PyObject* self, PyObject*) { return guarded([&] { return Function(self); }); },
          METH_NOARGS, doc};
}

/// The same for a function of `self` and one positional argument.
template <Ref (*Function)(PyObject* self, PyObject* argument)>
PyMethodDef method(const char* name, const char* doc = nullptr, int flags = 0) noexcept {
  const PyCFunction entry = [](PyObject* self, PyObject* argument) {
    return guarded([&] { return Function(self, argument); });
  };
  return {name, entry, METH_O | flags, doc};
}

/// A read-only property's row.
template <auto Get>
PyGetSetDef property(const char* name, const char* doc = nullptr) noexcept {
  return {name, [](PyObject* self, void*) { return guarded([&] { return Get(self); }); }, nullptr,
          doc, nullptr};
}

/// A type spec's row.
template <class Target>
PyType_Slot slot(int id, Target* target) noexcept {
  return {id, const_cast<void*>(reinterpret_cast<const void*>(target))};
}

}  // namespace dlspan::python

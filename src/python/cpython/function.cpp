#include "python/cpython/function.hpp"

#include <algorithm>

namespace dlspan::python {
namespace {

std::size_t find_keyword(std::string_view function, std::span<PyObject* const> names,
                         PyObject* keyword) {
  // A keyword that was written in source code is interned.
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == keyword) return i;
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (PyUnicode_Compare(names[i], keyword) == 0) return i;
  }
  fail(DLS_TYPE_ERROR, function, "() got an unexpected keyword argument '", to_text(keyword), "'");
}

}  // namespace

void arrange(std::string_view function, std::span<PyObject* const> names, int max_positional,
             const Arguments& arguments, PyObject** slots) {
  if (arguments.positional > max_positional) {
    fail(DLS_TYPE_ERROR, function, "() takes at most ", max_positional, " positional argument",
         max_positional == 1 ? "" : "s", ", but got ", arguments.positional,
         std::ssize(names) > max_positional
             ? concat("; pass ", to_text(names[max_positional]), " by name")
             : "");
  }
  for (Py_ssize_t i = 0; i < std::ssize(names); ++i) {
    slots[i] = i < arguments.positional ? arguments.values[i] : nullptr;
  }
  if (arguments.keywords == nullptr) return;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arguments.keywords); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(arguments.keywords, i);
    PyObject*& slot = slots[find_keyword(function, names, keyword)];
    if (slot != nullptr) {
      fail(DLS_TYPE_ERROR, function, "() got multiple values for argument '", to_text(keyword),
           "'");
    }
    slot = arguments.values[arguments.positional + i];
  }
}

void fail_missing(std::string_view function, std::string_view parameter) {
  fail(DLS_TYPE_ERROR, function, "() is missing the required argument '", parameter, "'");
}

}  // namespace dlspan::python

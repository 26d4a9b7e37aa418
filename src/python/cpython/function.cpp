#include "python/cpython/function.hpp"

#include <algorithm>

namespace dlspan::python {
namespace {

/// For the core's `arrange`.
struct Vectorcall {
  [[nodiscard]] Py_ssize_t positional() const { return arguments.positional; }
  [[nodiscard]] Py_ssize_t count() const {
    return positional() +
           (arguments.keywords != nullptr ? PyTuple_GET_SIZE(arguments.keywords) : 0);
  }
  [[nodiscard]] PyObject* argument(Py_ssize_t i) const { return arguments.values[i]; }
  [[nodiscard]] std::string_view keyword(Py_ssize_t i) const { return to_text(key(i)); }
  [[nodiscard]] std::string_view name(int slot) const { return to_text(names[slot]); }

  [[nodiscard]] PyObject* key(Py_ssize_t i) const {
    return PyTuple_GET_ITEM(arguments.keywords, i - positional());
  }

  [[nodiscard]] Py_ssize_t find(Py_ssize_t i) const {
    // A keyword that was written in source code is interned.
    auto found = std::ranges::find(names, key(i));
    if (found == names.end()) found = std::ranges::find(names, keyword(i), to_text);
    return found != names.end() ? found - names.begin() : -1;
  }

  std::span<PyObject* const> names;
  const Arguments& arguments;
};

}  // namespace

void arrange(std::string_view function, std::span<PyObject* const> names, int max_positional,
             const Arguments& arguments, PyObject** slots) {
  dlspan::arrange(function, Vectorcall{names, arguments}, max_positional,
                  std::span(slots, names.size()));
}

}  // namespace dlspan::python

// The pointers that C callers pass to our tables.
#pragma once

#include <dlspan/error.hpp>

namespace dlspan::python {

/// `*pointer`, or a ValueError that names it.
template <class T>
T& present(T* pointer, const char* what) {
  if (pointer == nullptr) fail(DLS_VALUE_ERROR, what, " is null");
  return *pointer;
}

}  // namespace dlspan::python

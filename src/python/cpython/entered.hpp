// Python's `with` statement.
#pragma once

#include "python/cpython/errors.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// Runs its scope inside a context manager, which is told of no exception.
class Entered {
 public:
  explicit Entered(Ref manager) : manager_(std::move(manager)) {
    call(attribute(manager_, "__enter__"));
  }
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
  ~Entered() {
    const ExceptionScope pending;
    if (!Ref::steal(PyObject_CallMethod(manager_, "__exit__", "OOO", Py_None, Py_None, Py_None))) {
      PyErr_WriteUnraisable(manager_);
    }
  }

 private:
  Ref manager_;
};

}  // namespace dlspan::python

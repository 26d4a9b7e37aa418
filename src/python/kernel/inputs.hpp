// From a call's Python arguments to values of the C ABI.
#pragma once

#include <cstdint>

#include "core/call/check.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

/// A tensor that the caller gave.
struct Reading : Operand {
  PyObject* object;
  const Reader* reader;
  Claim* claim;  ///< Null if the description is borrowed.
  Reading* previous;
  int parameter;
  int index;  ///< In its list, or -1.
};

/// Reads every argument and chooses the overload. All Python code that the arguments can run has
/// run by the time that the constructor returns, and every description is from after it.
class Inputs {
 public:
  /// `like_argument` may be null.
  Inputs(const Kernel& called, Objects given, PyObject* like_argument, Arena& arena);

  /// Tells each producer that wants to know that the kernel will write.
  void mark_written() const;

  const Kernel& kernel;
  const Objects objects;
  PyObject* const like;
  DlsValue* const values;
  const Overload* overload;
  const Framework* like_framework = nullptr;
  Reading* last = nullptr;  ///< The tensors, backwards.

 private:
  bool read_nothing(int parameter);
  Reading* read_tensor(PyObject* object, int parameter, int index);
  bool borrow(Reading& reading);
  void read_slowly(Reading& reading);
  void read_list(int parameter);
  void read_other(int parameter);
  void borrow_again();
  [[noreturn]] void rethrow_for(int parameter, int index) const;

  Arena& arena_;
  bool ran_python_ = false;
};

}  // namespace dlspan::python

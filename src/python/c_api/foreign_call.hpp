// One call of a function in another extension module.
#pragma once

#include <dlspan/abi.h>

#include <optional>

#include "core/call/check.hpp"
#include "python/c_api/signature.hpp"
#include "python/interop/reader.hpp"
#include "python/streams/device_work.hpp"

namespace dlspan::python {

/// The functions do what those of the same name in <dlspan/python.h> say.
class ForeignCall {
 public:
  explicit ForeignCall(bool borrows) : borrows_(borrows) {}

  void read(const DlsSignature& signature, PyObject* const* objects, const DlsTensor** tensors);
  bool match(const DlsSignature& signature, PyObject* const* objects, const DlsTensor** tensors);
  void commit(const DlsTensor& tensor);
  [[nodiscard]] std::optional<cuda::Stream> stream() const;
  Owned allocate(const DlsType& type, int rank, const std::int64_t* shape);
  Ref wrap(Owned tensor, PyObject* like);

 private:
  struct Argument : Operand {
    Argument(const DlsType& declared, PyObject* given)
        : type(&declared), object(Ref::borrow(given)) {}

    [[nodiscard]] bool has(int flag) const { return (type->flags & flag) != 0; }

    const DlsType* type;
    const Reader* reader = nullptr;
    Ref object;
    Claim claim;
    Argument* next = nullptr;
  };

  static Argument& argument_of(const DlsTensor& tensor);
  DlsValue* prepare(const DlsSignature& signature, PyObject* const* objects);
  bool borrow(Argument& argument);
  void hold(Argument& argument);
  void check(const DlsSignature& signature, DlsValue* values, const DlsTensor** tensors);
  void use(Argument& argument);
  [[nodiscard]] const Framework& framework_for(bool on_device) const;
  DeviceWork& work(std::optional<int> device = {});

  bool borrows_;
  Argument* first_ = nullptr;  // Those that passed their checks, in order.
  Argument** end_ = &first_;
  Arena arena_;
  // After the arena, since the last fences come before any memory is let go.
  std::optional<DeviceWork> work_;
};

}  // namespace dlspan::python

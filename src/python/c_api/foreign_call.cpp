#include "python/c_api/foreign_call.hpp"

#include <algorithm>

#include "core/tensor/layout.hpp"
#include "core/tensor/validate.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"

namespace dlspan::python {

ForeignCall::Argument& ForeignCall::argument_of(const DlsTensor& tensor) {
  return static_cast<Argument&>(const_cast<DlsTensor&>(tensor));
}

void ForeignCall::read(const DlsSignature& signature, PyObject* const* objects,
                       const DlsTensor** tensors) {
  const Kernel& kernel = signature.kernel;
  DlsValue* values = prepare(signature, objects);
  const auto all = [&](auto step) {
    return std::ranges::all_of(kernel.tensors, [&](int i) {
      try {
        return values[i].size == DLS_ABSENT || step(argument_of(*values[i].tensor));
      } catch (const std::exception&) {
        rethrow_at(concat(kernel.name, "(): ", kernel.parameters[i].name));
      }
    });
  };
  // Holding any one of them may run Python code, which would spoil what the others borrowed.
  const bool borrowed = borrows_ && all([&](Argument& argument) { return borrow(argument); });
  if (!borrowed) all([&](Argument& argument) { return hold(argument), true; });
  check(signature, values, tensors);
  all([&](Argument& argument) { return borrowed ? use(argument) : commit(argument), true; });
}

bool ForeignCall::match(const DlsSignature& signature, PyObject* const* objects,
                        const DlsTensor** tensors) {
  DlsValue* values = prepare(signature, objects);
  for (const int i : signature.kernel.tensors) {
    if (values[i].size == DLS_ABSENT) continue;
    Argument& argument = argument_of(*values[i].tensor);
    try {
      hold(argument);
    } catch (const Error& error) {
      if (error.status() != DLS_TYPE_ERROR) throw;
      return false;
    }
    // Overloads mostly differ in these two, and an exception would cost microseconds.
    const TensorRule& rule = signature.overload().rules[i];
    if ((rule.dtype != DType{} && argument.dtype != rule.dtype) || !rule.takes(argument.device)) {
      return false;
    }
  }
  try {
    check(signature, values, tensors);
  } catch (const Error&) {
    return false;
  }
  return true;
}

void ForeignCall::commit(const DlsTensor& tensor) {
  Argument& argument = argument_of(tensor);
  // Holding a tensor does not keep its owner from reallocating it in place.
  TensorRef now;
  if (argument.reader->borrow(argument.object, now, arena_, argument.has(DLS_TYPE_WRITABLE)) &&
      (now.data != argument.data || now.size() != argument.size())) {
    fail(DLS_BUFFER_ERROR, "a tensor was resized or rebound while another argument was converted");
  }
  use(argument);
}

inline DlsValue* ForeignCall::prepare(const DlsSignature& signature, PyObject* const* objects) {
  DlsValue* values = arena_.take<DlsValue>(signature.types.size());
  for (const int i : signature.kernel.tensors) {
    if (!is_given(objects[i]) && signature.kernel.parameters[i].optional) {
      values[i] = {.tensor = nullptr, .size = DLS_ABSENT};
      continue;
    }
    PyObject* object = objects[i] != nullptr ? objects[i] : Py_None;
    values[i].tensor = &arena_.make<Argument>(signature.types[i], object);
    values[i].size = 0;
  }
  return values;
}

bool ForeignCall::borrow(Argument& argument) {
  argument.reader = cached_reader(Py_TYPE(argument.object.get()));
  // Ordering CUDA memory may run Python code or release the GIL, so that is always held.
  return argument.reader != nullptr &&
         argument.reader->borrow(argument.object, argument, arena_,
                                 argument.has(DLS_TYPE_WRITABLE)) &&
         !is_cuda_memory(argument.device);
}

inline void ForeignCall::hold(Argument& argument) {
  argument.reader = &reader_for(Py_TYPE(argument.object.get()));
  argument.reader->read(argument.object, argument, argument.claim,
                        {arena_, argument.has(DLS_TYPE_WRITABLE), nullptr});
}

inline void ForeignCall::check(const DlsSignature& signature, DlsValue* values,
                               const DlsTensor** tensors) {
  const Binding binding(signature.kernel, signature.overload(), values, arena_);
  for (const int i : signature.kernel.tensors) {
    tensors[i] = values[i].tensor;
    if (tensors[i] == nullptr) continue;
    *end_ = &argument_of(*tensors[i]);
    end_ = &(*end_)->next;
  }
}

inline void ForeignCall::use(Argument& argument) {
  if (argument.has(DLS_TYPE_ON_DEVICE)) {
    work(argument.device.id).join(argument.object, argument.claim, argument.device.id);
  } else if (is_cuda_memory(argument.device)) {
    wait_on_host(argument.claim.home.stream, argument.device.id);
  }
  if (argument.has(DLS_TYPE_WRITABLE) && argument.reader->tracks_writes) {
    argument.reader->mark_written(argument.object);
  }
}

std::optional<cuda::Stream> ForeignCall::stream() const {
  return work_ ? std::optional(work_->stream()) : std::nullopt;
}

/// Chooses the device and the stream at first use. Throws unless `device` is that one.
DeviceWork& ForeignCall::work(std::optional<int> device) {
  if (!work_) {
    StreamChoice choice;
    int place = 0;
    for (const Argument* next = first_; next != nullptr; next = next->next) {
      if (!next->has(DLS_TYPE_ON_DEVICE)) continue;
      if (!device) device = next->device.id;
      if (next->device.id == device) choice.offer(next->claim.home, place++);
    }
    const int id = device ? *device : cuda::current_device();
    return work_.emplace(id, choice.choose(id));
  }
  if (device && *device != work_->stream().device) {
    fail(DLS_VALUE_ERROR, "a tensor is on cuda:", *device,
         ", but another is on cuda:", work_->stream().device);
  }
  return *work_;
}

const Framework& ForeignCall::framework_for(bool on_device) const {
  for (const Argument* next = first_; next != nullptr; next = next->next) {
    const Framework* framework = next->reader->framework;
    if (framework != nullptr && framework != &view_framework() &&
        next->has(DLS_TYPE_ON_DEVICE) == on_device && is_cuda_memory(next->device) == on_device) {
      return *framework;
    }
  }
  return view_framework();
}

Owned ForeignCall::allocate(const DlsType& type, int rank, const std::int64_t* shape) {
  check_tensor_type(type);
  const bool on_device = (type.flags & DLS_TYPE_ON_DEVICE) != 0;
  TensorLayout tensor = requested_tensor(type, rank, shape);
  const Requirement needed = lay_out(tensor, type);
  const Framework& framework = framework_for(on_device);
  if (!on_device) return framework.allocate(tensor, needed, {});
  tensor.device = {DLS_CUDA, work().stream().device};
  return work().allocate(framework, tensor, needed, arena_);
}

Ref ForeignCall::wrap(Owned tensor, PyObject* like) {
  Keep keep;
  TensorRef described;
  read_managed(std::move(tensor), described, keep, arena_);
  const bool on_device = is_cuda_memory(described.device);
  const Framework& framework = is_given(like) ? to_framework(like) : framework_for(on_device);
  framework.check(described);
  StreamRef ready;
  if (on_device) {
    DeviceWork& queued = work(described.device.id);
    queued.join_pool(framework);
    queued.finish();
    ready = queued.ready_for(framework);
  }
  const DlsTensor& given = keep.managed->tensor;
  const bool is_normal = given.strides != nullptr && given.byte_offset == 0;
  return framework.wrap(
      is_normal ? std::move(keep.managed) : manage(described, std::move(keep.managed)), ready);
}

}  // namespace dlspan::python

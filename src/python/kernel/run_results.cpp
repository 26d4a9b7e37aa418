// A call's outputs and returned values: whose they are, their memory, and their Python objects.
#include <span>

#include "core/tensor/validate.hpp"
#include "python/interop/framework.hpp"
#include "python/kernel/new_tensor.hpp"
#include "python/kernel/run.hpp"
#include "python/kernel/scalars.hpp"
#include "python/streams/device_work.hpp"

namespace dlspan::python {
namespace {

/// Owns the tensors among a function's results until each is taken.
class Returned {
 public:
  Returned(const DlsFunction& function, DlsValue* values) : function_(function), values_(values) {}
  Returned(const Returned&) = delete;
  Returned& operator=(const Returned&) = delete;

  ~Returned() {
    for (int i = 0; i < function_.result_count; ++i) {
      const DlsValue& value = values_[i];
      if (function_.results[i].kind == DLS_KIND_TENSOR && value.size == 0) drop(value);
      if (function_.results[i].kind != DLS_KIND_TENSOR_LIST) continue;
      for (std::int64_t item = 0; item < value.size; ++item) drop(value.items[item]);
    }
  }

 private:
  static void drop(const DlsValue& value) { Keep().managed = Owned(value.owned); }

  const DlsFunction& function_;
  DlsValue* values_;
};

template <class Item>
Ref list_of(std::int64_t size, Item item) {
  Ref list = Ref::own(PyList_New(size));
  for (Py_ssize_t i = 0; i < size; ++i) PyList_SET_ITEM(list.get(), i, item(i).release());
  return list;
}

bool is_on_device(const DlsType& type) { return (type.flags & DLS_TYPE_ON_DEVICE) != 0; }

}  // namespace

const Framework& Run::framework_for(const DlsType& type) const {
  if (inputs_.like_framework != nullptr) return *inputs_.like_framework;
  const Framework* best = &view_framework();
  const Framework* const views = best;
  int best_place = std::numeric_limits<int>::max();
  for (const Reading* reading = inputs_.last; reading != nullptr; reading = reading->previous) {
    const Framework* framework = reading->reader->framework;
    const bool is_output = reading->parameter >= inputs_.kernel.input_count;
    if (framework == nullptr || (framework == views && !is_output) ||
        is_on_device(inputs_.overload->type(reading->parameter)) != is_on_device(type) ||
        is_cuda_memory(reading->device) != is_on_device(type)) {
      continue;
    }
    // Outputs that were given come first. The walk is backwards, so a list's first item wins a tie.
    const int place = reading->parameter - (is_output ? int(state_.parameter_count) : 0);
    if (place <= best_place) std::tie(best, best_place) = std::pair(framework, place);
  }
  return *best;
}

Device Run::device_for(const DlsType& type) const {
  if (!is_on_device(type)) return cpu;
  if (work_ == nullptr) {
    fail(DLS_VALUE_ERROR,
         "device memory needs a DeviceSpan parameter or a DeviceTensor result, to "
         "give the call a device");
  }
  return device;
}

StreamRef Run::ready_stream(const Framework& framework, const TensorRef& tensor) const {
  if (work_ == nullptr || !is_cuda_memory(tensor.device)) return {};
  return work_->ready_for(framework);
}

Owned Run::allocate_result(const Framework& framework, const TensorRef& tensor,
                           Requirement needed) {
  if (tensor.device == cpu) return framework.allocate(tensor, needed, {});
  return work_->allocate(framework, tensor, needed, arena_);
}

void Run::allocate_output(NewOutput& output) {
  auto& made = arena_.make<NewTensor>();
  output.owner = &made;
  output.device = device_for(*output.type);
  const Framework& framework = framework_for(*output.type);
  if (output.device == cpu) return made.allocate(framework, output, output.needed, {});
  made.allocate(framework, output, output.needed, work_->work());
  work_->join_pool(framework);
}

Ref Run::take_output(const DlsValue& value) const {
  const auto& output = static_cast<const NewOutput&>(operand_of(value));
  auto& made = *static_cast<NewTensor*>(output.owner);
  return made.take(ready_stream(*made.framework, output));
}

Ref Run::output(int parameter) const {
  const DlsValue& value = inputs_.values[parameter];
  PyObject* given = inputs_.objects[parameter];
  if (value.size == DLS_ABSENT) return none();
  if (is_given(given) && given != Py_True) return Ref::borrow(given);
  if (!inputs_.kernel.parameters[parameter].is_list()) return take_output(value);
  return list_of(value.size, [&](auto i) { return take_output(value.items[i]); });
}

Ref Run::returned(DlsValue& value, const DlsType& type) const {
  const auto take = [&](const DlsValue& item) {
    Keep keep;
    keep.managed.reset(std::exchange(const_cast<DlsValue&>(item).owned, nullptr));
    const TensorRef tensor = describe(*keep.managed);
    const Framework& framework = framework_for(type);
    validate(tensor);
    framework.check(tensor);
    const StreamRef ready = ready_stream(framework, tensor);
    return framework.wrap(std::move(keep.managed), ready);
  };
  if (value.size == DLS_ABSENT) return none();
  if (type.kind == DLS_KIND_TENSOR) return take(value);
  if (type.kind != DLS_KIND_TENSOR_LIST) return scalar_to_python(value, type);
  return list_of(value.size, [&](auto i) { return take(value.items[i]); });
}

Ref Run::run_with_results(const Binding& binding) {
  const Kernel& kernel = inputs_.kernel;
  const DlsFunction& function = *inputs_.overload->function;
  for (NewOutput* next = binding.new_outputs(); next != nullptr; next = next->next) {
    at_result(kernel, [&] { allocate_output(*next); });
  }
  DlsValue* values = arena_.take<DlsValue>(function.result_count);
  invoke(values);
  const Returned owner(function, values);
  if (work_ != nullptr) work_->finish();

  const int outputs = static_cast<int>(state_.parameter_count) - kernel.input_count;
  const int count = outputs + function.result_count;
  const auto item = [&](Py_ssize_t i) {
    return at_result(kernel, [&] {
      return i < outputs ? output(kernel.input_count + int(i))
                         : returned(values[i - outputs], function.results[i - outputs]);
    });
  };
  if (state_.result_type) {
    // A named tuple has a tuple's layout, so this skips its constructor, which is Python code.
    PyTypeObject* type = as_type(state_.result_type);
    Ref tuple = Ref::own(type->tp_alloc(type, count));
    for (int i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.get(), i, item(i).release());
    return tuple;
  }
  if (function.returns_tuple != 0) return tuple_of(count, item);
  return count == 0 ? none() : item(0);
}

}  // namespace dlspan::python

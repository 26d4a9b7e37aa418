#include "standalone/results.hpp"

#include <algorithm>

#include "core/tensor/allocation.hpp"
#include "core/tensor/managed.hpp"

namespace dlspan {
namespace {

bool is_span_of(const DlsValue& value, const DlsType& wanted) {
  const auto& tensor = static_cast<const TensorRef&>(*value.tensor);
  const bool on_device = has(wanted, DLS_TYPE_ON_DEVICE);
  return (wanted.dtype == DType{} || wanted.dtype == tensor.dtype) &&
         (wanted.rank == DLS_ANY_RANK ? tensor.rank <= max_rank_of(wanted)
                                      : tensor.rank == wanted.rank) &&
         (on_device ? is_cuda_memory(tensor.device) : is_host_accessible(tensor.device)) &&
         has_layout(tensor, wanted.layout) && has_aligned_rows(tensor, wanted);
}

bool is_a(const DlsValue& value, const DlsType& declared, const DlsType& wanted) {
  if (wanted.kind != declared.kind) return false;
  if (value.size == DLS_ABSENT) return has(wanted, DLS_TYPE_OPTIONAL);
  const auto holds = [&](std::int64_t number) {
    const bool large = declared.dtype.code == DLS_UINT && number < 0;
    return large ? wanted.dtype == declared.dtype : fits(wanted.dtype, number);
  };
  const auto is_span = [&](const DlsValue& item) { return is_span_of(item, wanted); };
  switch (wanted.kind) {
    case DLS_KIND_TENSOR: return is_span(value);
    case DLS_KIND_TENSOR_LIST: return std::all_of(value.items, value.items + value.size, is_span);
    case DLS_KIND_INTEGER: return holds(value.integer);
    case DLS_KIND_INTEGER_LIST:
      return std::ranges::all_of(Extents(value.integers, value.size), holds);
    default: return true;
  }
}

std::string describe_result(const DlsValue& value, const DlsType& type) {
  if (value.size == DLS_ABSENT) return "None";
  if (type.kind != DLS_KIND_TENSOR) return to_string(type);
  const auto& tensor = static_cast<const TensorRef&>(*value.tensor);
  return concat(to_string(tensor.dtype), " on ", to_string(tensor.device), " with shape ",
                to_string(tensor.extents()), " and strides ", to_string(tensor.steps()));
}

}  // namespace

std::size_t Results::size() const {
  return kernel_->output_count() + kernel_->plans.front().results.size();
}

std::vector<std::string> Results::warnings() const {
  return state_ ? state_->warnings : std::vector<std::string>();
}

std::size_t Results::index_of(std::string_view name) const {
  const Kernel& kernel = *kernel_;
  const auto found = std::ranges::find(kernel.result_names, name);
  if (found != kernel.result_names.end()) return found - kernel.result_names.begin();
  // A lone result makes no named tuple.
  if (kernel.output_count() == 1 && kernel.parameters[kernel.input_count].name == name) return 0;
  if (size() == 1 && std::ranges::count(kernel.returned_names, name) > 0) return 0;
  fail(DLS_INDEX_ERROR, kernel.name, "() has no result named '", name, "'");
}

const DlsValue& Results::value(std::size_t index, const DlsType& wanted) const {
  const Kernel& kernel = *kernel_;
  if (index >= size()) {
    fail(DLS_INDEX_ERROR, kernel.name, "() has no result ", index, ": it gives ", size());
  }
  const std::size_t outputs = kernel.output_count();
  const DlsValue& value =
      index < outputs ? state_->outputs[index] : state_->values[index - outputs];
  const DlsType& type = index < outputs ? state_->plan->parameters[kernel.input_count + index]
                                        : state_->plan->results[index - outputs];
  if (is_a(value, type, wanted)) return value;
  fail(DLS_TYPE_ERROR, kernel.name, "(): result ", index, " is ", describe_result(value, type),
       ", which this type of ", to_string(wanted), " cannot hold");
}

std::string LoadedObject::class_name() const { return name_of(instance_->type); }

const std::shared_ptr<Instance>& Results::instance(std::size_t index, bool is_optional) const {
  DlsType wanted{};
  wanted.kind = DLS_KIND_OBJECT;
  if (is_optional) wanted.flags = DLS_TYPE_OPTIONAL;
  return state_->objects[&value(index, wanted) - state_->values];
}

DlsManagedTensor* Results::share(std::size_t index, const DlsType& wanted) const {
  const DlsValue& found = value(index, wanted);
  const bool is_output = index < std::size_t(kernel_->output_count());
  if (is_output && !operand_of(found).is_new) {
    fail(DLS_TYPE_ERROR, kernel_->name, "(): result ", index,
         " is the caller's own memory, which no Tensor can own; get it as a span");
  }
  const SharedTensor& owner =
      is_output ? owner_of(operand_of(found)) : *state_->tensors[&found - state_->values];
  return manage(describe(*owner), owner).release();
}

}  // namespace dlspan

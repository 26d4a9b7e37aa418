#include "core/signature/plan.hpp"

#include <cstddef>
#include <limits>

#include "core/tensor/allocation.hpp"
#include "core/tensor/record.hpp"

namespace dlspan {
namespace {

std::uint32_t device_mask(bool (*accepts)(Device)) {
  std::uint32_t mask = 0;
  for (int type = 0; type < 32; ++type) mask |= std::uint32_t{accepts({type, 0})} << type;
  return mask;
}

std::vector<DlsType> complete(const DlsType* given, std::size_t count) {
  std::vector<DlsType> types(given, given + count);
  for (DlsType& type : types) {
    if (type.dtype != DType{}) continue;
    if (holds_integers(type)) type.dtype = dtype_of<std::int64_t>;
    if (type.kind == DLS_KIND_REAL || type.kind == DLS_KIND_REAL_LIST)
      type.dtype = dtype_of<double>;
    if (type.kind == DLS_KIND_COMPLEX) type.dtype = {DLS_COMPLEX, 128, 1};
    if (type.kind == DLS_KIND_BOOL) type.dtype = dtype_of<bool>;
  }
  return types;
}

bool is_lenient(const DlsFunction& function, int parameter) {
  return function.size >= offsetof(DlsFunction, lenient_bools) + sizeof function.lenient_bools &&
         parameter < 64 && (function.lenient_bools >> parameter & 1) != 0;
}

}  // namespace

Plan::Plan(const DlsFunction& planned)
    : function(&planned),
      parameters(complete(planned.parameters, planned.parameter_count)),
      results(complete(planned.results, planned.result_count)),
      has_results(planned.result_count > 0 || planned.returns_tuple != 0) {
  singles_.back().parameter = std::numeric_limits<int>::max();
  const auto records = records_of(planned);
  for (std::size_t i = 0; i < records.size(); ++i) {
    DlsType& type = i < parameters.size() ? parameters[i] : results[i - parameters.size()];
    if (holds_tensors(type) && is_record(type.dtype)) type.dtype = intern_record(*records[i]);
  }
  for (const DlsType& result : results) {
    uses_device |= has(result, DLS_TYPE_ON_DEVICE);
    returns_host_tensor |= holds_tensors(result) && !has(result, DLS_TYPE_ON_DEVICE);
    returns_objects |= result.kind == DLS_KIND_OBJECT && !has(result, DLS_TYPE_BORROWED);
  }
  has_objects = returns_objects;
  is_plain = !has_results;
}

void Plan::add_rule(const ShapeRule& shape, bool output, bool has_like) {
  const int index = static_cast<int>(rules.size());
  const DlsType& type = parameters[index];
  const bool typed = type.dtype != DType{};
  const bool on_device = has(type, DLS_TYPE_ON_DEVICE);
  const int named = shape.named();
  const bool waits = shape.broadcasts();
  const int most = shape.group >= 0 ? max_rank_of(type) : named;
  const int least = type.rank != DLS_ANY_RANK && !waits ? int{type.rank} : shape.least_rank();
  const bool is_simple = typed && type.layout != DLS_LAYOUT_COLUMN_MAJOR && type.row_alignment == 0;
  rules.push_back({
      .usual_head = head_of(least, bits_of(type.dtype)),
      .dtype_bits = bits_of(type.dtype),
      .dtype_mask = typed ? ~0U : DLS_RECORD,
      .devices = device_mask(on_device ? is_cuda_memory : is_host_accessible),
      .item_bytes = static_cast<std::uint32_t>(itemsize(type.dtype)),
      .misalignment = typed ? std::uint32_t(element_alignment(type, type.dtype) - 1) : 0,
      .parameter = index,
      .min_rank = least,
      .max_rank = type.rank != DLS_ANY_RANK ? int{type.rank} : most,
      .named = named,
      .leading = waits ? 0 : shape.leading,
      .group = waits ? -1 : shape.group,
      .written = has(type, DLS_TYPE_WRITABLE),
      .output = output,
      .on_device = on_device,
      .has_like = has_like,
      .is_whole_bytes = typed && !is_packed(type.dtype),
      .takes_row_major = is_simple,
      .takes_unit_stride = is_simple && type.layout != DLS_LAYOUT_CONTIGUOUS,
      .takes_any_strides = is_simple && type.layout == DLS_LAYOUT_STRIDED,
      .slots = shape.slots.data(),
      .type = &type,
  });
  if (type.kind == DLS_KIND_TENSOR) singles_.insert(singles_.end() - 1, rules.back());
  if (holds_tensors(type) && !on_device && (!typed || holds_bools(type.dtype)) &&
      !is_lenient(*function, index)) {
    strict_bools.insert(rules.back().written ? strict_bools.begin() : strict_bools.end(), index);
    has_strict_bools = true;
  }
  uses_device |= on_device;
  has_results |= output;
  object_count_ += int{type.kind == DLS_KIND_OBJECT};
  has_objects |= object_count_ > 0;
  const bool only_runs = !has_results && !uses_device && !has_callbacks;
  is_plain = only_runs && !has_objects;
  is_plain_method = only_runs && object_count_ == 1 && function->takes_context == 0;
}

}  // namespace dlspan

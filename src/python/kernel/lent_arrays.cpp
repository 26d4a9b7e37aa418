#include "python/kernel/lent_arrays.hpp"

#include <algorithm>
#include <iterator>

#include "core/copy/bools.hpp"
#include "core/tensor/record.hpp"
#include "core/tensor/validate.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/keeping.hpp"
#include "python/kernel/results.hpp"
#include "python/kernel/source.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

/// Null for no tensor, and for one that has no version.
Ref if_versioned(PyObject* tensor) {
  const Framework* framework = tensor != nullptr ? reader_for(Py_TYPE(tensor)).framework : nullptr;
  return framework != nullptr && framework->has_version(tensor) ? Ref::borrow(tensor) : Ref();
}

Ref versioned_behind(const Operand& tensor) {
  PyObject* object = nullptr;
  if (tensor.is_new) {
    object = array_of(static_cast<const NewOutput&>(tensor)).array;
  } else {
    const auto& argument = static_cast<const Reading&>(tensor);
    const bool is_inside = argument.imported != nullptr && argument.imported->tracked != nullptr;
    object = is_inside ? argument.imported->tracked : argument.object;
  }
  return if_versioned(object != nullptr && is_view(object) ? view_of(object).tracking.tensor
                                                           : object);
}

void bump_version(PyObject* tensor) { reader_for(Py_TYPE(tensor)).mark_written(tensor, nullptr); }

}  // namespace

LentArrays::LentArrays(const PythonCaller& caller)
    : caller_(caller), framework_(caller.framework_for(false)) {
  const Call& call = caller.current_call();
  const bool takes_spans = std::ranges::any_of(call.plan.callbacks, [](const Plan::Callback& each) {
    return std::ranges::any_of(each.type.parameters, holds_tensors);
  });
  for_each_tensor(call.plan.parameters, call.values, [&](int parameter, const DlsValue& value) {
    try {
      add(operand_of(value), takes_spans);
    } catch (const std::exception&) {
      rethrow_at(place_of(call.kernel, parameter, -1));
    }
  });
  if (const ObjectLocks* locks = caller.environment->locks) add_kept(*locks, takes_spans);
  has_versions_ = !written_.empty() || (takes_spans && framework_.has_versions());
  if (!takes_spans) return;
  std::ranges::sort(tensors_, {}, [](const Held& each) { return each.bytes.begin; });
  for (const Held& each : tensors_) {
    farthest_ends_.push_back(
        std::max(each.bytes.end, farthest_ends_.empty() ? 0 : farthest_ends_.back()));
  }
}

void LentArrays::add(const Operand& tensor, bool takes_spans) {
  if (tensor.size() == 0) return;
  // A callable can reach a new output only as a span.
  Ref versioned = tensor.is_new && !takes_spans ? Ref() : versioned_behind(tensor);
  if (versioned && tensor.rule->written) written_.push_back(versioned);
  if (tensor.device != cpu) return;
  tensors_.push_back({std::make_shared<DetachedRef>(hold_memory(tensor)), byte_range_of(tensor),
                      tensor.readonly,
                      tensor.is_new ? nullptr : static_cast<const Reading&>(tensor).framework(),
                      std::move(versioned)});
}

void LentArrays::add_kept(const ObjectLocks& locks, bool takes_spans) {
  for (const ObjectLocks::Held& held : locks) {
    for (const auto& each : held.instance->kept.live()) {
      const auto& kept = static_cast<const KeptArgument&>(*each);
      Ref owner = kept.hold();
      if (!owner) continue;
      Ref versioned = if_versioned(kept.tracking().tensor);
      if (versioned) written_.push_back(versioned);
      if (!takes_spans || kept.tensor.device != cpu) continue;
      tensors_.push_back({std::make_shared<DetachedRef>(std::move(owner)), kept.byte_range,
                          kept.tensor.readonly, nullptr, std::move(versioned)});
    }
  }
}

Owned LentArrays::share(Owned tensor) {
  const TensorRef described = dlspan::describe(*tensor);
  const ByteRange bytes = byte_range_of(described);
  if (described.device != cpu || bytes.empty()) return tensor;
  const std::shared_ptr<const void> owner = std::shared_ptr<DlsManagedTensor>(std::move(tensor));
  Owned shared = manage(described, owner);
  const std::scoped_lock lock(mutex_);
  // Whatever started in these bytes has been freed.
  allocations_.erase(allocations_.lower_bound(bytes.begin), allocations_.lower_bound(bytes.end));
  allocations_.emplace(bytes.begin, Allocation{owner, bytes.end});
  has_allocations_.store(true, std::memory_order_relaxed);
  return shared;
}

LentArrays::Held LentArrays::find(const ByteRange& bytes) const {
  const Held* tensor = find_tensor(bytes);
  return tensor != nullptr ? *tensor : find_allocation(bytes);
}

LentArrays::Held LentArrays::find_allocation(const ByteRange& bytes) const {
  const std::scoped_lock lock(mutex_);
  const auto after = allocations_.upper_bound(bytes.begin);
  if (after == allocations_.begin()) return {};
  const auto& [begin, allocation] = *std::prev(after);
  const ByteRange whole{begin, allocation.end, true};
  return lies_in(bytes, whole) ? Held{allocation.owner.lock(), whole} : Held{};
}

void LentArrays::lend_anew(const TensorRef& span, Loan& loan) const {
  using Writes = Framework::Writes;
  validate(span);
  const ByteRange bytes = byte_range_of(span);
  loan.array = {};
  loan.memory = find(bytes);
  loan.axes.resize(3 * std::size_t(span.rank));
  loan.span = span;
  loan.span.shape = loan.axes.data();
  loan.span.strides = std::ranges::copy(span.extents(), loan.span.shape).out;
  std::int64_t* const copys_strides = std::ranges::copy(span.steps(), loan.span.strides).out;
  loan.span_bytes = {bytes.begin - span.address(), bytes.end - span.address(), true};
  loan.is_row_major = !bytes.empty() && is_row_major(span);

  const bool is_immutable = framework_.writes() == Writes::never;
  const Framework& framework =
      is_immutable && !span.readonly ? PythonCaller::find_numpy() : framework_;
  loan.framework = &framework;
  TensorRef& shown = loan.shown = loan.span;
  shown.readonly = span.readonly && framework.writes() != Writes::always;
  const bool may_share = is_immutable ? span.readonly && loan.memory.framework == &framework_
                                      : shown.readonly || !loan.memory.readonly;
  loan.is_copy = !loan.memory.owner || !may_share || !framework.takes(shown);
  if (loan.is_copy) {
    shown.strides = copys_strides;
    const AllocationSize needed = lay_out(shown);
    const std::shared_ptr<DlsManagedTensor> made = allocate_host(shown, needed);
    shown.data = made->tensor.data;
    framework.check(shown);
    loan.memory = {made, {shown.address(), shown.address() + needed.bytes, true}};
    copy_in(span, loan);
  }
  Owned owned = manage(shown, loan.memory.owner);
  loan.array = caller_.wrap(owned, framework);
  if (loan.memory.versioned)
    loan.array = framework.share_version(std::move(loan.array), loan.memory.versioned);
}

void LentArrays::leave_callable(std::span<const Loan> loans) {
  // A callable on another thread may be between its forward and its backward pass.
  if (--running_ == 0) std::ranges::for_each(written_, bump_version);
  for (const Loan& loan : loans) {
    const bool has_own = loan.array && loan.framework->has_versions() && !loan.memory.versioned;
    if (has_own && !loan.is_copy) bump_version(loan.array);
  }
}

void LentArrays::take_back(const TensorRef& span, const Loan& loan) {
  if (loan.framework->has_history(loan.array)) {
    fail(DLS_VALUE_ERROR, "autograd has recorded a write to it, and would not see the kernel use ",
         "the values; write x.detach() if it needs no gradient through the kernel");
  }
  if (loan.is_copy && loan.is_row_major) {
    std::memcpy(span.data, loan.shown.data, loan.memory.bytes.end - loan.memory.bytes.begin);
  } else if (loan.is_copy) {
    copy(span, loan.shown);
  }
  // An array may store any byte in a bool.
  if (holds_bools(span.dtype) && !has_only_zeros_and_ones(span)) {
    normalise_bools(span, span.data);
  }
}

}  // namespace dlspan::python

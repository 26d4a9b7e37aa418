#include "python/kernel/lent_arrays.hpp"

#include <algorithm>
#include <iterator>

#include "core/copy/bools.hpp"
#include "core/tensor/record.hpp"
#include "core/tensor/validate.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/keeping.hpp"
#include "python/kernel/source.hpp"

namespace dlspan::python {
namespace {

/// Whether the kernel may write to the parameter's memory, as itself or through an alias.
bool may_change(const Kernel& kernel, int parameter) {
  return kernel.parameters[parameter].written ||
         std::ranges::any_of(kernel.parameters, [&](const Param& each) {
           return std::ranges::count(each.aliases, parameter) != 0;
         });
}

}  // namespace

LentArrays::LentArrays(const PythonCaller& caller)
    : caller_(caller), framework_(caller.framework_for(false)) {
  const Call& call = caller.current_call();
  for_each_tensor(call.plan.parameters, call.values, [&](int parameter, const DlsValue& value) {
    const Operand& tensor = operand_of(value);
    if (tensor.device != cpu || tensor.size() == 0) return;
    try {
      tensors_.push_back(hold(tensor));
    } catch (const std::exception&) {
      rethrow_at(place_of(call.kernel, parameter, -1));
    }
  });
  const auto takes_spans = [](const Plan::Callback& each) {
    return std::ranges::any_of(each.type.parameters, holds_tensors);
  };
  if (std::ranges::none_of(call.plan.callbacks, takes_spans)) return;
  if (const ObjectLocks* locks = caller.environment->locks) add_kept(*locks);
  std::ranges::sort(tensors_, {}, [](const Held& each) { return each.bytes.begin; });
  for (const Held& each : tensors_) {
    farthest_ends_.push_back(
        std::max(each.bytes.end, farthest_ends_.empty() ? 0 : farthest_ends_.back()));
  }
}

LentArrays::Held LentArrays::hold(const Operand& tensor) const {
  Held held{std::make_shared<DetachedRef>(hold_memory(tensor)), byte_range_of(tensor),
            tensor.readonly};
  if (tensor.is_new) return held;
  const auto& argument = static_cast<const Reading&>(tensor);
  held.framework = argument.framework();
  if (argument.reader->tracks_writes && argument.reader->framework == &framework_ &&
      !may_change(caller_.current_call().kernel, argument.rule->parameter)) {
    held.unwritten = Ref::borrow(argument.object);
  }
  return held;
}

void LentArrays::add_kept(const ObjectLocks& locks) {
  for (const ObjectLocks::Held& held : locks) {
    for (const auto& kept : held.instance->kept.live()) {
      Ref owner = static_cast<const KeptArgument&>(*kept).hold();
      if (!owner || kept->tensor.device != cpu) continue;
      tensors_.push_back({std::make_shared<DetachedRef>(std::move(owner)), kept->byte_range,
                          kept->tensor.readonly});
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
  // A graph that saves the array then notices a later write to the argument.
  if (loan.memory.unwritten)
    loan.array = framework.share_version(std::move(loan.array), loan.memory.unwritten);
  const Reader& reader = reader_for(Py_TYPE(loan.array.get()));
  loan.tracker = reader.tracks_writes ? &reader : nullptr;
}

void LentArrays::take_back(const TensorRef& span, const Loan& loan) {
  // The kernel may write next, under a graph that has saved the array.
  if (loan.tracker != nullptr && !loan.is_copy && !loan.memory.unwritten)
    loan.tracker->mark_written(loan.array, nullptr);
  if (span.readonly) return;
  if (loan.tracker != nullptr && loan.framework->has_history(loan.array)) {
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

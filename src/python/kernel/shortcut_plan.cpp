#include "python/kernel/shortcut_plan.hpp"

#include <algorithm>
#include <iterator>
#include <span>

#include "core/call/overloads.hpp"
#include "core/tensor/device.hpp"
#include "python/cpython/errors.hpp"
#include "python/cpython/gil.hpp"

namespace dlspan::python {
namespace {

// After the kernel's own slots, each `...` has one for its rank and one for each axis.
constexpr int slots_per_group = 1 + Shortcut::max_rank;
constexpr std::uint8_t unread_slot = Shortcut::max_slots - 1;

bool is_plain_tensor(const Param& parameter, const DlsType& type, const TensorRule& rule) {
  return type.kind == DLS_KIND_TENSOR && rule.takes_row_major &&
         rule.min_rank <= Shortcut::max_rank &&
         (parameter.shape.group < 0 || parameter.shape.leading == 0) &&
         parameter.dtype_source < 0 && !(parameter.output && parameter.optional);
}

bool is_eligible(const Kernel& kernel, const Overload& overload) {
  const DlsFunction& function = *overload.function;
  const auto count = std::ssize(kernel.parameters);
  for (int i = 0; i < count; ++i) {
    const DlsType& type = overload.type(i);
    if (!is_number(type) && !is_plain_tensor(kernel.parameters[i], type, overload.rules[i])) {
      return false;
    }
  }
  return count <= Shortcut::max_parameters && !overload.uses_device &&
         function.takes_context == 0 && function.returns_tuple == 0 &&
         count - kernel.input_count + function.result_count <= 1 &&
         std::ranges::all_of(std::span(function.results, function.result_count), is_number) &&
         kernel.initial_slots.size() + slots_per_group * kernel.group_names.size() < unread_slot;
}

void raise_failure(DlsContext* self, int status, const char* message) noexcept {
  const GilAcquire gil;
  guarded(
      [&] { fail(status, static_cast<Shortcut::Context*>(self)->kernel->name, "(): ", message); });
}

class Planner {
 public:
  Planner(const Kernel& kernel, const Overload& overload) : kernel_(kernel), overload_(overload) {
    for (int slot = 0; slot < std::ssize(kernel.initial_slots); ++slot) {
      bound_[slot] = kernel.initial_slots[slot] != unbound;
    }
    for (const int i : kernel.sizing_scalars) bound_[kernel.parameters[i].slot] = true;
  }

  [[nodiscard]] bool has_bound_slots() const { return std::ranges::count(bound_, true) > 0; }

  /// From here on a tensor may be missing, so it cannot be trusted to bind a slot.
  void finish_required() {
    for (const Equation& equation : kernel_.equations) {
      bound_[equation.slot] = true;
      Expression::for_each_name(equation.expression,
                                [&](const Expression& name) { bound_[name.value] = true; });
    }
    required_ = bound_;
    past_required_ = true;
  }

  /// Whether a tensor's extent is compared with one that only an optional tensor binds.
  [[nodiscard]] bool depends_on_optional() const { return depends_on_optional_; }

  Shortcut::Step step(int parameter) {
    const TensorRule& rule = overload_.rules[parameter];
    const ShapeRule& shape = *rule.shape;
    const int named = static_cast<int>(shape.slots.size());
    Shortcut::Step step{};
    step.kind = kind_of(rule.dtype, cpu);
    step.misalignment = rule.misalignment;
    step.item_bytes = static_cast<std::uint32_t>(itemsize(rule.dtype));
    step.fixed_rank = shape.group < 0 ? named : -1;
    step.low_rank = 1;  // With a top_rank of 0, no other rank passes.
    step.parameter = rule.parameter;
    step.written = rule.written;
    for (int i = 0; i < named; ++i) step.axes[i] = match(shape.slots[named - 1 - i]);
    if (shape.group < 0) return step;
    step.low_rank = rule.min_rank;
    step.top_rank = std::min<std::uint8_t>(rule.max_rank, Shortcut::max_rank);
    step.named = static_cast<std::uint8_t>(named);
    // The ranks are compared first, so the axes that a later tensor compares were all stored.
    const int first =
        static_cast<int>(kernel_.initial_slots.size()) + slots_per_group * shape.group;
    step.grouped = match(first);
    for (int i = named; i < Shortcut::max_rank; ++i) {
      const auto slot = static_cast<std::uint8_t>(first + 1 + i - named);
      step.axes[i] = {step.grouped.store == unread_slot ? unread_slot : slot, slot};
    }
    return step;
  }

 private:
  Shortcut::Match match(int index) {
    const auto slot = static_cast<std::uint8_t>(index);
    depends_on_optional_ |= past_required_ && bound_[slot] && !required_[slot];
    return {std::exchange(bound_[slot], true) ? unread_slot : slot, slot};
  }

  const Kernel& kernel_;
  const Overload& overload_;
  std::array<bool, Shortcut::max_slots> bound_{};
  std::array<bool, Shortcut::max_slots> required_{};
  bool past_required_ = false;
  bool depends_on_optional_ = false;
};

}  // namespace

std::optional<Shortcut> Shortcut::plan(const Kernel& kernel, const Overload& overload) {
  if (!is_eligible(kernel, overload)) return {};
  Planner planner(kernel, overload);
  Shortcut plan{};
  plan.overload = &overload;
  plan.function = overload.function;
  plan.has_scalars = !kernel.scalars.empty();
  plan.has_relations = planner.has_bound_slots() || !kernel.equations.empty();
  plan.has_result = overload.has_results;
  plan.context = {{sizeof(DlsContext), cpu, nullptr, nullptr, nullptr, raise_failure}, &kernel};
  const auto is_required = [&](int i) {
    return !kernel.parameters[i].output && !kernel.parameters[i].optional;
  };
  for (const int i : kernel.tensors) {
    if (is_required(i)) plan.required.push_back(planner.step(i));
  }
  planner.finish_required();
  for (const int i : kernel.tensors) {
    if (!is_required(i)) plan.optional.push_back(planner.step(i));
  }
  if (plan.required.empty() || planner.depends_on_optional()) return {};
  std::vector<Step> steps = plan.required;
  steps.insert(steps.end(), plan.optional.begin(), plan.optional.end());
  for (std::size_t a = 0; a < steps.size(); ++a) {
    if (steps[a].written) plan.written.push_back(steps[a].parameter);
    for (std::size_t b = 0; b < a; ++b) {
      if (steps[a].written || steps[b].written) plan.pairs.push_back({a, b});
    }
  }
  return plan;
}

Shortcuts::Shortcuts(const Kernel& kernel) {
  for (const Overload& overload : kernel.overloads) {
    const auto& plan = by_overload.emplace_back(Shortcut::plan(kernel, overload));
    if (plan) first_tensor = plan->required.front().parameter;
  }
}

}  // namespace dlspan::python

#include "standalone/callbacks.hpp"

#include <algorithm>
#include <dlspan/argument.hpp>
#include <variant>

#include "core/call/gather.hpp"
#include "core/call/kernel_callback.hpp"
#include "core/signature/callback_plan.hpp"

namespace dlspan {

struct detail::FunctionPlan : Plan {
  using Plan::Plan;
};

const detail::FunctionPlan* detail::plan_function(const DlsFunction& type) {
  return new FunctionPlan(type);
}

namespace {

/// A function of the program's own.
class FunctionCallback final : public CallbackTarget {
 public:
  FunctionCallback(const detail::FunctionArgument& function, const Plan& type)
      : function_(function), own_(*function.plan), type_(type) {
    const auto takes = [](const DlsType& given, const DlsType& taken) {
      return holds_tensors(given) ? always_fits(given, taken) : widens(given.kind, taken.kind);
    };
    if (!std::ranges::equal(type.parameters, own_.parameters, takes) || !gives_result(own_, type)) {
      fail_callback_type(type, concat("a function ", spell_callback(own_)));
    }
  }

  void call(const DlsValue* arguments, DlsValue& result) override {
    Arena arena;
    DlsValue* values = arena.take<DlsValue>(own_.parameters.size());
    for (int i = 0; i < int(own_.parameters.size()); ++i) {
      values[i] = arguments[i];
      if (holds_tensors(own_.type(i))) continue;
      values[i].reals = arena.take<double>(2);
      widen(arguments[i], type_.type(i), values[i], own_.type(i));
    }
    DlsValue returned{.reals = arena.take<double>(2), .size = 0};
    function_.call(function_.function.get(), values, returned);
    if (!type_.results.empty()) widen(returned, own_.results[0], result, type_.results[0]);
  }

 private:
  const detail::FunctionArgument& function_;
  const Plan& own_;
  const Plan& type_;
};

CallbackTarget& target_of(const Argument& argument, const Plan& type, Invocation& caller) {
  Arena& arena = caller.current_call().arena;
  if (const auto* function = std::get_if<detail::FunctionArgument>(&argument.value)) {
    return arena.make<FunctionCallback>(*function, type);
  }
  const Kernel& kernel = *std::get<std::shared_ptr<const Kernel>>(argument.value);
  if (!can_be_called_back(kernel)) {
    fail(DLS_TYPE_ERROR, kernel.name, " has objects, callbacks or device memory, and so cannot be ",
         "a callback itself; pass a function that calls it");
  }
  if (!fits_callback(kernel, type)) fail_callback_type(type, kernel);
  return arena.make<KernelCallback>(kernel, type, caller);
}

}  // namespace

void lend_callbacks(Invocation& caller, LentCallbacks& callbacks) {
  const Call& call = caller.current_call();
  for (const auto& [parameter, type] : call.plan.callbacks) {
    const DlsValue& value = call.values[parameter];
    if (value.size == DLS_ABSENT) continue;
    try {
      callbacks.lend(parameter, target_of(*static_cast<Argument*>(value.object), type, caller));
    } catch (const Error&) {
      rethrow_error_at(place_of(call.kernel, parameter, -1));
    }
  }
}

}  // namespace dlspan

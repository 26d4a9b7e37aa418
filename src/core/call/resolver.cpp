#include "core/call/resolver.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <dlspan/error.hpp>
#include <dlspan/floats.hpp>
#include <string>
#include <vector>

#include "core/call/gather.hpp"
#include "core/call/no_overload.hpp"
#include "core/call/overloads.hpp"
#include "core/call/refusals.hpp"
#include "core/tensor/casts.hpp"

namespace dlspan {
namespace {

using Form = Abstract::Form;

/// What an overload may ask of one input, the least first.
enum Change : std::uint8_t {
  unchanged,
  put_on_device,
  integer_retyped,
  number_widened,
  number_rounded,
  scalar_widened,  // A scalar is a number that has a dtype.
  scalar_narrowed,
  scalar_promoted,
  scalar_promoted_and_rounded,
  number_overflows,
  cast_within_kind,
  cast_by_one_kind,
  cast_by_two_kinds,
  cast_by_three_kinds,
  cast_narrowed,  // To 64 bits, and then to 32, 16 and 8.
  cast_narrowed_to_wider_kind = cast_narrowed + 4,
  dtype_lacking = cast_narrowed_to_wider_kind + 4,
  number_of_wider_kind,
  list_overflows,
  impossible,
};

/// How many inputs have each change, the greatest change first, so that the least cost sorts first.
using Cost = std::array<int, impossible>;

/// Like PyTorch, it leaves float64 alone. A narrower float was chosen on purpose.
bool may_autocast(const Abstract& input) {
  const DType dtype = input.dtype;
  return input.autocast != DType{} && input.form == Form::tensor &&
         (dtype == dtype_of<float> || dtype == dtype_of<half> || dtype == dtype_of<bfloat16>);
}

bool holds_kind(DType dtype, const Abstract& numbers) {
  return can_store(dtype) && numbers.kind <= number_kind(dtype);
}

bool holds_values(DType dtype, const Abstract& numbers) {
  std::array<std::byte, number_bytes> room;
  return std::ranges::all_of(numbers.values,
                             [&](const Number& each) { return store(each, room.data(), dtype); });
}

/// Until `assign`, an input `becomes` what it would like to be: a tensor what autocast makes of it,
/// and a number the dtype that it borrows, if any.
class Resolver {
 public:
  Resolver(const Kernel& kernel, std::span<Abstract> inputs, Policy policy)
      : kernel_(kernel), inputs_(inputs), policy_(policy) {
    std::fill_n(first_.begin(), kernel.parameter_count, nullptr);
    for (Abstract& input : inputs) {
      if (input.index <= 0) first_[input.parameter] = &input;
      input.becomes = input.form <= Form::dtype ? input.dtype : narrowed(input.dtype);
    }
    if (policy.autocast != Policy::Autocast::none) autocast();
    for (Abstract& input : inputs) {
      if (input.form == Form::number) input.becomes = borrowed_dtype(input);
    }
  }

  /// As `search`, but from the kernel's memory if the dtypes and devices alone decide.
  [[nodiscard]] const Plan& choose() const {
    if (!kernel_.overloaded) return kernel_.plans.front();
    OverloadKey key(kernel_);
    key.add(~(std::uint64_t{policy_.converts} << 1 | std::uint64_t{policy_.has_64_bits}));
    for (const Abstract& input : inputs_) {
      if (policy_.converts && !input.values.empty()) return kernel_.plans[search()];
      key.add(kind_of(bits_of(input.becomes), input.device.value_or(Device{})));
      key.add(std::uint64_t{bits_of(input.dtype)} << 32 | input.parameter << 16 |
              int(input.form) << 8 | int(input.kind));
    }
    const Plan* known = key.recall();
    return known != nullptr ? *known : key.remember(search());
  }

  [[nodiscard]] std::size_t search() const {
    std::optional<std::pair<Cost, std::size_t>> best;
    for (std::size_t i = 0; i < kernel_.plans.size(); ++i) {
      const Plan& plan = kernel_.plans[i];
      const auto cost = takes_devices(plan) ? cost_of(plan) : std::nullopt;
      if (cost && (!best || *cost < best->first)) best = {*cost, i};
      if (cost == Cost{}) break;
    }
    if (!best) fail_no_overload();
    for (const Abstract& input : inputs_) check_decided(kernel_.plans[best->second], input);
    return best->second;
  }

  void assign(const Plan& plan) const {
    for (const Abstract& input : inputs_) {
      if (input.form != Form::dtype) check(plan, input);
    }
    for (Abstract& input : inputs_) input.becomes = target(plan, input);
  }

 private:
  void autocast() const {
    DType widest{};
    for (const Abstract& input : inputs_) {
      if (!may_autocast(input)) continue;
      widest = widest == DType{} || widest == input.dtype ? input.dtype : dtype_of<float>;
    }
    for (Abstract& input : inputs_) {
      // A cast of a written tensor would lose the write.
      if (!may_autocast(input) || parameter_of(input).written) continue;
      DType dtype = policy_.autocast == Policy::Autocast::lower ? input.autocast : widest;
      if (policy_.autocast == Policy::Autocast::float32) dtype = dtype_of<float>;
      if (is_offered(input, dtype)) input.becomes = dtype;
    }
  }

  /// That of its `: source`, of the first other input that fits, or of a scalar. An input that can
  /// have only one dtype, such as a mask, says the least.
  [[nodiscard]] DType borrowed_dtype(const Abstract& number) const {
    const auto lends = [&](const Abstract* other) {
      return other != nullptr && other->form <= Form::dtype && is_offered(number, other->becomes);
    };
    if (const Abstract* source = source_of(number.parameter, -1); lends(source)) {
      return source->becomes;
    }
    for (const bool asks_fixed : {false, true}) {
      for (const int i : kernel_.tensors) {
        if (i < kernel_.input_count && lends(first_[i]) && is_fixed(i) == asks_fixed) {
          return first_[i]->becomes;
        }
      }
    }
    if (number.dtype != DType{}) return narrowed(number.dtype);
    const auto scalar = std::ranges::find_if(inputs_, [&](const Abstract& other) {
      return other.form == Form::number && other.dtype != DType{} &&
             is_offered(number, other.dtype);
    });
    return scalar != inputs_.end() ? narrowed(scalar->dtype) : DType{};
  }

  /// What an overload makes of an input.
  [[nodiscard]] DType target(const Plan& plan, const Abstract& input) const {
    const Abstract* link = &input;
    // Two tensors may name each other as their source.
    for (int step = 0; step < kernel_.parameter_count; ++step) {
      if (link->form == Form::dtype || !may_change(*link)) break;
      if (const DType own = plan.type(link->parameter).dtype; own != DType{}) return own;
      const Abstract* source = source_of(link->parameter, link->index);
      if (source == nullptr) break;
      link = source;
    }
    return link->becomes != DType{} ? link->becomes : narrowed(widest_dtype(link->kind));
  }

  /// The dtype that the signature ties a tensor to, or all zero.
  [[nodiscard]] DType tied_dtype(const Plan& plan, int parameter, int index) const {
    const Abstract* source = source_of(parameter, index);
    return source != nullptr ? target(plan, *source) : DType{};
  }

  [[nodiscard]] Change change_of(const Plan& plan, const Abstract& input) const {
    const DType dtype = target(plan, input);
    if (!plan.rules[input.parameter].takes(dtype)) return impossible;
    if (input.form == Form::tensor && dtype == input.becomes) return unchanged;
    const Change change = input.form == Form::tensor ? cast_change(input.becomes, dtype)
                                                     : number_change(input, dtype);
    if (change < number_overflows && follows_cast(plan, input, dtype)) return unchanged;
    return is_lacking(dtype) ? std::max(change, dtype_lacking) : change;
  }

  /// Whether numbers get the dtype of a tensor of their kind that is cast. That tensor decides, so
  /// they must not pull it to a wider one.
  [[nodiscard]] bool follows_cast(const Plan& plan, const Abstract& numbers, DType dtype) const {
    return policy_.converts && std::ranges::any_of(kernel_.tensors, [&](int i) {
             const Abstract* other = first_[i];
             return other != nullptr && other->form == Form::tensor && other->becomes != dtype &&
                    number_kind(other->becomes) >= numbers.kind && target(plan, *other) == dtype;
           });
  }

  [[nodiscard]] Change cast_change(DType from, DType to) const {
    const int kinds = int(number_kind(to)) - int(number_kind(from));
    if (casts_safely(from, to)) return Change(cast_within_kind + kinds);
    if (!kernel_.promises.narrows || !casts_in_kind(from, to)) return impossible;
    if (is_record(to)) return cast_narrowed;
    const int halvings = std::countr_zero(unsigned(64 / part_bits(to)));
    return Change((kinds == 0 ? cast_narrowed : cast_narrowed_to_wider_kind) + halvings);
  }

  [[nodiscard]] Change number_change(const Abstract& input, DType dtype) const {
    const bool is_list = input.form == Form::number_list;
    if (!holds_kind(dtype, input)) return is_list ? impossible : number_of_wider_kind;
    if (dtype == input.becomes && !is_list) return unchanged;
    if (policy_.converts && !holds_values(dtype, input)) {
      if (!is_list) return number_overflows;
      return kernel_.promises.narrows ? list_overflows : impossible;
    }
    if (!is_list && input.dtype != DType{}) {
      const bool is_safe = casts_safely(input.dtype, dtype);
      if (number_kind(dtype) == input.kind) return is_safe ? scalar_widened : scalar_narrowed;
      return is_safe ? scalar_promoted : scalar_promoted_and_rounded;
    }
    const DType own = is_list ? input.dtype : widest_dtype(input.kind);
    if (dtype == own) return is_list || input.becomes == DType{} ? unchanged : integer_retyped;
    if (number_kind(dtype) == NumberKind::integer && number_kind(own) == NumberKind::integer) {
      return integer_retyped;
    }
    return casts_safely(own, dtype) ? number_widened : number_rounded;
  }

  /// None if the overload cannot take the dtypes.
  [[nodiscard]] std::optional<Cost> cost_of(const Plan& plan) const {
    Cost cost{};
    const auto add = [&](Change change) {
      cost[cost.size() - 1 - change] += int{change != unchanged};
    };
    for (const Abstract& input : inputs_) {
      if (!decides(input)) continue;
      const Change change = change_of(plan, input);
      if (change == impossible) return {};
      add(change);
      if (input.form == Form::number && plan.rules[input.parameter].on_device) add(put_on_device);
    }
    for (const int i : kernel_.tensors) {
      const bool is_made = first_[i] == nullptr && kernel_.parameters[i].output;
      if (!is_made && (first_[i] == nullptr || !may_change(*first_[i]))) continue;
      const DType tied = tied_dtype(plan, i, 0);
      if (tied != DType{} && !plan.rules[i].takes(tied)) return {};
    }
    return cost;
  }

  [[nodiscard]] bool takes_devices(const Plan& plan) const {
    return std::ranges::all_of(inputs_, [&](const Abstract& input) {
      return !decides(input) || !input.device || plan.rules[input.parameter].takes(*input.device);
    });
  }

  /// Unless the kernel converts, a number is not left to fall on a dtype by chance.
  void check_decided(const Plan& chosen, const Abstract& input) const {
    if (input.form != Form::number || input.becomes != DType{} || policy_.converts) return;
    const DType dtype = chosen.type(input.parameter).dtype;
    const auto disagrees = [&](const Plan& plan) {
      return plan.type(input.parameter).dtype != dtype && takes_devices(plan) && cost_of(plan);
    };
    if (dtype == DType{} || std::ranges::any_of(kernel_.plans, disagrees)) {
      fail(DLS_TYPE_ERROR, place(input),
           " is a number, and no other input decides its dtype; pass a tensor of rank 0");
    }
  }

  void check(const Plan& plan, const Abstract& input) const {
    const TensorRule& rule = plan.rules[input.parameter];
    const DType dtype = target(plan, input);
    if (!kernel_.overloaded) check_decided(plan, input);
    if (input.device && !rule.takes(*input.device)) {
      fail(DLS_VALUE_ERROR, place(input), wrong_device(*input.device, rule),
           policy_.converts ? "; a conversion never changes the device" : "");
    }
    if (!rule.takes(dtype)) {
      fail(DLS_TYPE_ERROR, place(input), wrong_dtype(dtype, rule),
           policy_.converts ? "; it is written, so it is never converted" : unasked);
    }
    if (input.form == Form::number_list && is_record(dtype)) {
      fail(DLS_TYPE_ERROR, place(input), " is a list, but only a structured array holds records; ",
           "pass np.array(list_of_tuples, ", to_string(dtype), ")");
    }
    if (input.form == Form::number && !holds_kind(dtype, input)) {
      constexpr std::array kinds{"bool", "int", "float", "complex"};
      fail(DLS_TYPE_ERROR, place(input), ": a number of type ", kinds[int(input.kind)],
           " does not fit in ", to_string(dtype), unasked);
    }
    const Change change = input.form == Form::number_list ? number_change(input, dtype) : unchanged;
    if (change >= list_overflows) {
      fail(change == impossible ? DLS_TYPE_ERROR : DLS_OVERFLOW_ERROR, place(input),
           " has a number that does not fit in ", to_string(dtype),
           "; cast or clip the numbers first");
    }
    if (input.form == Form::tensor && dtype != input.becomes &&
        cast_change(input.becomes, dtype) == impossible) {
      fail(DLS_TYPE_ERROR, place(input), " has dtype ", to_string(input.becomes),
           ", which does not cast ", kernel_.promises.narrows ? "within its kind" : "safely",
           " to ", to_string(dtype),
           how_records_differ(input.becomes, dtype,
                              kernel_.promises.narrows ? casts_in_kind : casts_safely),
           "; cast it yourself",
           casts_in_kind(input.becomes, dtype) ? R"(, or export with convert("same_kind"))" : "");
    }
    const DType tied = tied_dtype(plan, input.parameter, input.index);
    if (tied != DType{} && tied != dtype) {
      const Param& source = kernel_.parameters[parameter_of(input).dtype_source];
      fail(DLS_TYPE_ERROR, place(input), untied_dtype(dtype, source.label(input.index), tied));
    }
  }

  [[noreturn]] void fail_no_overload() const {
    std::vector<const Abstract*> given(first_.begin(), first_.begin() + kernel_.parameter_count);
    for (const int i : kernel_.tensors) {
      if (given[i] == nullptr && kernel_.parameters[i].output) given[i] = source_of(i, 0);
    }
    const bool takes_dtypes = std::ranges::any_of(
        kernel_.plans, [&](const Plan& plan) { return cost_of(plan).has_value(); });
    refuse_overloads(kernel_, given, takes_dtypes, [&](const Plan& plan, const Abstract& input) {
      return !decides(input) || change_of(plan, input) != impossible;
    });
  }

  /// The first item of a list speaks for it, unless that is a number, or they may be converted.
  [[nodiscard]] bool decides(const Abstract& input) const {
    return input.form != Form::dtype &&
           (input.index <= 0 || policy_.converts || first_[input.parameter]->form == Form::number);
  }

  [[nodiscard]] bool may_change(const Abstract& input) const {
    return input.form == Form::number || (policy_.converts && !parameter_of(input).written);
  }

  [[nodiscard]] bool is_offered(const Abstract& input, DType dtype) const {
    return std::ranges::any_of(
        kernel_.plans, [&](const Plan& plan) { return plan.rules[input.parameter].takes(dtype); });
  }

  [[nodiscard]] bool is_fixed(int parameter) const {
    const DType dtype = kernel_.plans.front().type(parameter).dtype;
    const auto has_it = [&](const Plan& plan) { return plan.type(parameter).dtype == dtype; };
    return dtype != DType{} && std::ranges::all_of(kernel_.plans, has_it);
  }

  /// What a tensor takes its dtype from. It is null if that is absent.
  [[nodiscard]] const Abstract* source_of(int parameter, int index) const {
    const int source = kernel_.parameters[parameter].dtype_source;
    const Abstract* first = source >= 0 ? first_[source] : nullptr;
    if (first == nullptr || first->index < 0) return first;
    const bool has_item =
        index < std::to_address(inputs_.end()) - first && first[index].parameter == source;
    return has_item ? first + index : nullptr;
  }

  [[nodiscard]] bool is_lacking(DType dtype) const {
    return !policy_.has_64_bits && dtype.bits == (is_complex(dtype) ? 128 : 64);
  }

  /// For numbers, which unlike a tensor may be rounded to what the framework has.
  [[nodiscard]] DType narrowed(DType dtype) const {
    return is_lacking(dtype) ? widest_dtype(number_kind(dtype), 32) : dtype;
  }

  [[nodiscard]] const Param& parameter_of(const Abstract& input) const {
    return kernel_.parameters[input.parameter];
  }

  [[nodiscard]] std::string place(const Abstract& input) const {
    return place_of(kernel_, input.parameter, input.index);
  }

  const Kernel& kernel_;
  std::span<Abstract> inputs_;
  Policy policy_;
  std::array<const Abstract*, max_parameters> first_;  // by parameter
};

}  // namespace

const Plan& resolve(const Kernel& kernel, std::span<Abstract> inputs, Policy policy) {
  const Resolver resolver(kernel, inputs, policy);
  const Plan& plan = resolver.choose();
  resolver.assign(plan);
  return plan;
}

Abstract* describe_dtypes(const Kernel& kernel, const DlsValue* arguments, Abstract* room) {
  for (const int i : kernel.dtypes) {
    if (arguments[i].size != 0) continue;
    *room++ = {.parameter = i, .form = Form::dtype, .dtype = arguments[i].dtype};
  }
  return room;
}

std::size_t search_overloads(const Kernel& kernel, const DlsValue* arguments) {
  std::vector<Abstract> inputs(kernel.parameter_count);
  Abstract* end = describe_dtypes(kernel, arguments, inputs.data());
  for (const int i : kernel.tensors) {
    if (const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i])) {
      *end++ = {.parameter = i, .dtype = tensor->dtype, .device = tensor->device};
    }
  }
  return Resolver(kernel, {inputs.data(), end}, {}).search();
}

}  // namespace dlspan

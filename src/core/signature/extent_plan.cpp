#include "core/signature/extent_plan.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <iterator>
#include <map>
#include <utility>

namespace dlspan {
namespace {

using Op = Expression::Op;

/// The index of `name`, added if it is new. A name that ends in "_" alone is new each time.
int intern(std::vector<std::string>& names, const std::string& name) {
  auto found = name == "_" || name == "..._" ? names.end() : std::ranges::find(names, name);
  if (found == names.end()) found = names.insert(found, name);
  return static_cast<int>(found - names.begin());
}

/// Whether two resolved expressions say the same, however they are spaced.
bool is_same(const Expression& a, const Expression& b) {
  return a.op == b.op && a.value == b.value && std::ranges::equal(a.operands, b.operands, is_same);
}

class Planner {
 public:
  Planner(Kernel& kernel, std::span<Entry> entries) : kernel_(kernel), entries_(entries) {}

  void plan() {
    // Slots are numbered in this order, which puts the names that only lists use last.
    for (int i = 0; i < std::ssize(entries_); ++i) {
      Param& parameter = kernel_.parameters[i];
      if (entries_[i].brackets.empty()) continue;
      ShapeRule rule = resolve(entries_[i].brackets[0], i, kernel_.equations);
      if (parameter.kind == DLS_KIND_TENSOR) {
        parameter.shape = std::move(rule);
      } else {
        parameter.slot = rule.slots[0];
        if (parameter.is_list()) share_length(i);
      }
    }
    for (const int i : kernel_.tensor_lists) claim_scalars(entries_[i].brackets[1]);
    kernel_.first_local_slot = static_cast<int>(kernel_.slot_names.size());
    kernel_.first_local_group = static_cast<int>(kernel_.group_names.size());
    for (const int i : kernel_.tensor_lists) {
      Family& family = family_of(kernel_.parameters[i].slot);
      family.parameters.push_back(i);
      kernel_.parameters[i].shape = resolve(entries_[i].brackets[1], i, family.equations);
    }
    prove();
  }

 private:
  /// Lists whose lengths are written alike are one family, be the length a name, 2 or t + 1.
  void share_length(int list) {
    const auto length_of = [&](int i) -> auto& { return entries_[i].brackets[0].extents[0]; };
    const int first = *std::ranges::find_if(
        kernel_.tensor_lists, [&](int i) { return is_same(length_of(i), length_of(list)); });
    const int slot = kernel_.parameters[list].slot = kernel_.parameters[first].slot;
    if (!length_of(list).operands.empty()) kernel_.equations.back().slot = slot;
  }

  Family& family_of(int length_slot) {
    const auto found = std::ranges::find(kernel_.families, length_slot, &Family::length_slot);
    if (found != kernel_.families.end()) return *found;
    return kernel_.families.emplace_back(Family{length_slot, {}, {}});
  }

  ShapeRule resolve(ShapePattern& pattern, int parameter, std::vector<Equation>& equations) {
    ShapeRule rule;
    for (Expression& extent : pattern.extents) {
      Expression::for_each_name(extent, [&](Expression& name) {
        if (name.text == "_" && &name != &extent) {
          throw SignatureError(name.column, "'_' cannot stand in an expression");
        }
        name.value = slot_of(name);
      });
      const int slot = extent.op == Op::name ? int(extent.value) : add_slot(extent);
      if (!extent.operands.empty()) equations.push_back({slot, parameter, extent});
      rule.slots.push_back(slot);
    }
    rule.leading = pattern.ellipsis ? pattern.ellipsis_at : int(rule.slots.size());
    if (pattern.ellipsis) rule.group = group_of(*pattern.ellipsis);
    return rule;
  }

  /// A scalar's name is the same for every index of a list.
  void claim_scalars(const ShapePattern& pattern) {
    for (const Expression& extent : pattern.extents) {
      Expression::for_each_name(extent, [&](const Expression& name) {
        if (find_parameter(name.text) != nullptr) slot_of(name);
      });
    }
    if (pattern.ellipsis && find_parameter(pattern.ellipsis->text.substr(3)) != nullptr) {
      group_of(*pattern.ellipsis);
    }
  }

  Param* find_parameter(const std::string& name) {
    const auto found = std::ranges::find(kernel_.parameters, name, &Param::name);
    return found != kernel_.parameters.end() && name != "_" ? &*found : nullptr;
  }

  int slot_of(const Expression& name) {
    const int slot = intern(kernel_.slot_names, name.text);
    kernel_.initial_slots.resize(kernel_.slot_names.size(), unbound);
    // A tensor may share a name with an extent, as in "k[n, h], out[k]": it has no value to clash.
    Param* parameter = find_parameter(name.text);
    if (parameter == nullptr || parameter->holds_tensors()) return slot;
    const auto index = static_cast<int>(parameter - kernel_.parameters.data());
    for (const Overload& overload : kernel_.overloads) {
      if (overload.type(index).kind == DLS_KIND_INTEGER) continue;
      throw SignatureError(name.column, concat(name.text, " cannot be an extent: its type is ",
                                               to_string(overload.type(index))));
    }
    return parameter->slot = slot;
  }

  int add_slot(const Expression& extent) {
    kernel_.slot_names.push_back(extent.text);
    kernel_.initial_slots.push_back(extent.op == Op::constant ? extent.value : unbound);
    return static_cast<int>(kernel_.slot_names.size()) - 1;
  }

  int group_of(const Name& ellipsis) {
    const int group = intern(kernel_.group_names, ellipsis.text);
    Param* parameter = find_parameter(ellipsis.text.substr(3));
    if (parameter != nullptr && parameter->kind == DLS_KIND_INTEGER_LIST) parameter->group = group;
    return group;
  }

  /// A dry run of a call, in which 0 stands for any value.
  struct Known {
    std::vector<std::int64_t> slots;
    std::vector<bool> groups;
  };

  /// Adds what the required inputs determine, with the parameter `extra` given as well, if any.
  [[nodiscard]] Known run(Known known, int extra = -1) const {
    const auto is_given = [&](int i) {
      const Param& parameter = kernel_.parameters[i];
      return !parameter.output && (!parameter.optional || i == extra);
    };
    // A list may be empty, so its tensors tell nothing about names from outside the lists.
    const auto bind = [&](const ShapeRule& rule, int first_slot, int first_group) {
      for (const int slot : rule.slots) {
        if (slot >= first_slot) known.slots[slot] = 0;
      }
      if (rule.group >= first_group) known.groups[rule.group] = true;
    };
    const auto settle = [&](const std::vector<Equation>& equations, int first_slot) {
      for (bool progress = true; std::exchange(progress, false);) {
        for (const Equation& equation : equations) {
          const Expression* name = solvable_name(equation.expression, known.slots.data());
          if (name == nullptr || name->value < first_slot || !is_given(equation.parameter)) {
            continue;
          }
          known.slots[name->value] = 0;
          progress = true;
        }
      }
    };
    for (int i = 0; i < std::ssize(entries_); ++i) {
      const Param& parameter = kernel_.parameters[i];
      if (!is_given(i)) continue;
      if (parameter.slot >= 0) known.slots[parameter.slot] = 0;
      if (parameter.group >= 0) known.groups[parameter.group] = true;
      if (parameter.kind == DLS_KIND_TENSOR) bind(parameter.shape, 0, 0);
    }
    settle(kernel_.equations, 0);
    if (extra < 0 || !kernel_.parameters[extra].is_list()) return known;
    const Family& family =
        *std::ranges::find(kernel_.families, kernel_.parameters[extra].slot, &Family::length_slot);
    for (const int i : family.parameters) {
      if (!is_given(i)) continue;
      bind(kernel_.parameters[i].shape, kernel_.first_local_slot, kernel_.first_local_group);
    }
    settle(family.equations, kernel_.first_local_slot);
    return known;
  }

  // The required parameters go first, so that their equations are solved once for each family and
  // not once for each parameter.
  void prove() const {
    const Known shared =
        run({kernel_.initial_slots, std::vector<bool>(kernel_.group_names.size())});
    std::map<int, Known> by_family;
    for (const bool optional : {false, true}) {
      for (int i = 0; i < std::ssize(entries_); ++i) {
        const Param& parameter = kernel_.parameters[i];
        if (entries_[i].brackets.empty() || parameter.optional != optional) continue;
        const int family = parameter.is_list() ? parameter.slot : -1;
        Known& required = by_family.try_emplace(family, shared).first->second;
        const Known known = run(required, i);
        check_determined(i, known);
        if (!optional) required = known;
      }
    }
  }

  void check_determined(int index, const Known& known) const {
    const Param& parameter = kernel_.parameters[index];
    for (const ShapePattern& pattern : entries_[index].brackets) {
      for (const Expression& extent : pattern.extents) {
        if (extent.op == Op::name && !parameter.output) continue;
        Expression::for_each_name(extent, [&](const Expression& name) {
          if (known.slots[name.value] == unbound) fail_undetermined(name.text, name.column);
        });
      }
    }
    const std::optional<Name>& ellipsis = entries_[index].brackets.back().ellipsis;
    if (ellipsis && parameter.output && !known.groups[parameter.shape.group]) {
      fail_undetermined(ellipsis->text, ellipsis->column);
    }
  }

  [[noreturn]] static void fail_undetermined(const std::string& name, int column) {
    throw SignatureError(column, concat("nothing determines '", name,
                                        "': no required input has it as an extent or a name, and "
                                        "no expression can be solved for it"));
  }

  Kernel& kernel_;
  std::span<Entry> entries_;
};

}  // namespace

void plan_extents(Kernel& kernel, std::span<Entry> entries) { Planner(kernel, entries).plan(); }

}  // namespace dlspan

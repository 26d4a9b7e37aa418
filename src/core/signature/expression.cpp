#include "core/signature/expression.hpp"

#include <algorithm>
#include <dlspan/error.hpp>

namespace dlspan {
namespace {

using Op = Expression::Op;

bool has_unbound(const Expression& expression, const std::int64_t* slots) {
  if (expression.op == Op::name) return slots[expression.value] == unbound;
  return std::ranges::any_of(
      expression.operands, [&](const Expression& operand) { return has_unbound(operand, slots); });
}

std::int64_t divide(const Expression& expression, std::int64_t a, std::int64_t b) {
  if (b == 0) fail(DLS_VALUE_ERROR, expression.text, " divides by zero");
  if (a % b == 0) return a / b;
  if (expression.op == Op::divide) {
    fail(DLS_VALUE_ERROR, expression.text, " leaves a remainder: ", a, " is not a multiple of ", b);
  }
  return a / b + ((a < 0) == (b < 0) ? 1 : 0);
}

Solution solve(const Expression& expression, std::int64_t target, std::int64_t* slots) {
  if (expression.op == Op::name) {
    if (target < 0) return Solution::impossible;
    slots[expression.value] = target;
    return Solution::found;
  }
  const bool left = has_unbound(expression.operands[0], slots);
  const std::int64_t known = evaluate(expression.operands[left ? 1 : 0], slots);
  std::int64_t next = 0;
  bool overflow = false;
  if (expression.op == Op::add) {
    overflow = __builtin_sub_overflow(target, known, &next);
  } else if (expression.op == Op::subtract) {
    overflow = left ? __builtin_add_overflow(target, known, &next)
                    : __builtin_sub_overflow(known, target, &next);
  } else if (expression.op == Op::divide && left) {
    overflow = known == 0 || __builtin_mul_overflow(target, known, &next);
  } else {
    const std::int64_t product = expression.op == Op::multiply ? target : known;
    const std::int64_t factor = expression.op == Op::multiply ? known : target;
    if (factor == 0) return product == 0 ? Solution::undetermined : Solution::impossible;
    if (product % factor != 0) return Solution::impossible;
    next = product / factor;
    if (expression.op == Op::divide && next == 0) return Solution::impossible;
  }
  if (overflow || next == unbound) return Solution::impossible;
  return solve(expression.operands[left ? 0 : 1], next, slots);
}

}  // namespace

std::int64_t evaluate(const Expression& expression, const std::int64_t* slots) {
  if (expression.op == Op::constant) return expression.value;
  if (expression.op == Op::name) return slots[expression.value];
  const std::int64_t a = evaluate(expression.operands[0], slots);
  const std::int64_t b = evaluate(expression.operands[1], slots);
  if (a == unbound || b == unbound) return unbound;
  std::int64_t result = 0;
  bool overflow = false;
  switch (expression.op) {
    case Op::add: overflow = __builtin_add_overflow(a, b, &result); break;
    case Op::subtract: overflow = __builtin_sub_overflow(a, b, &result); break;
    case Op::multiply: overflow = __builtin_mul_overflow(a, b, &result); break;
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    default: return divide(expression, a, b);
  }
  if (overflow || result == unbound) fail(DLS_VALUE_ERROR, expression.text, " overflows 64 bits");
  return result;
}

const Expression* solvable_name(const Expression& expression, const std::int64_t* slots) {
  switch (expression.op) {
    case Op::name: return slots[expression.value] == unbound ? &expression : nullptr;
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::divide: {
      const bool left = has_unbound(expression.operands[0], slots);
      if (left == has_unbound(expression.operands[1], slots)) return nullptr;
      return solvable_name(expression.operands[left ? 0 : 1], slots);
    }
    default: return nullptr;
  }
}

Solution settle(const Expression& expression, std::int64_t& extent, std::int64_t* slots) {
  const std::int64_t value = evaluate(expression, slots);
  if (value != unbound) {
    if (extent == unbound) extent = value;
    return extent == value ? Solution::found : Solution::impossible;
  }
  const bool solvable = extent != unbound && solvable_name(expression, slots) != nullptr;
  return solvable ? solve(expression, extent, slots) : Solution::undetermined;
}

}  // namespace dlspan

// An extent that is written as an expression, compiled to steps over a call's slots.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/signature/expression.hpp"

namespace dlspan {

/// The value of a slot that nothing has given yet.
inline constexpr std::int64_t unbound = std::numeric_limits<std::int64_t>::min();

/// `slots[result] = slots[left] op slots[right]`. It is skipped while an operand is unbound.
struct Step {
  enum class Role {
    evaluates,    ///< Binds the result, or must agree with it.
    solves,       ///< Undoes an operation, unless the result is bound. 0 / 0 leaves it unbound.
    solves_name,  ///< The same for a name, which is an extent too, and so is never negative.
  };

  Role role;
  Expression::Op op;
  int result;
  int left;
  int right;
};

struct Equation {
  int parameter;  ///< The equation holds unless this is absent.
  Expression expression;
  std::vector<Step> steps{};
};

/// The steps that check `expression` against its slot, and find any name that is not `known`.
std::vector<Step> compile_steps(const Expression& expression, const std::vector<bool>& known);

/// The one name that is not `known`, if the steps can find it; else null.
const Expression* solvable_name(const Expression& expression, const std::vector<bool>& known);

/// `a op b`, or `unbound` on a remainder, a division by zero or an overflow.
inline std::int64_t apply(Expression::Op op, std::int64_t a, std::int64_t b) {
  using enum Expression::Op;
  std::int64_t result = 0;
  switch (op) {
    case add: return __builtin_add_overflow(a, b, &result) ? unbound : result;
    case subtract: return __builtin_sub_overflow(a, b, &result) ? unbound : result;
    case multiply: return __builtin_mul_overflow(a, b, &result) ? unbound : result;
    case min: return std::min(a, b);
    case max: return std::max(a, b);
    case divide: return b == 0 || a % b != 0 ? unbound : a / b;
    default: return b == 0 ? unbound : a / b + (a % b != 0 && (a < 0) == (b < 0) ? 1 : 0);
  }
}

}  // namespace dlspan

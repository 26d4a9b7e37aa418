// Integer expressions over named extents.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace dlspan {

/// The value of an extent that no argument has given yet.
inline constexpr std::int64_t unbound = std::numeric_limits<std::int64_t>::min();

struct Expression {
  enum class Op { constant, name, add, subtract, multiply, divide, cdiv, min, max };

  Op op = Op::constant;
  std::int64_t value = 0;  ///< A constant's value, or a name's slot once it is resolved.
  std::string text;        ///< As it was written.
  int column = 0;
  std::vector<Expression> operands;  ///< None or two.

  /// Calls `visit` on each name within, from left to right.
  template <class Self, class Visit>
  static void for_each_name(Self& expression, Visit&& visit) {
    if (expression.op == Op::name) visit(expression);
    for (auto& operand : expression.operands) for_each_name(operand, visit);
  }
};

/// The value, or `unbound` if a name in it is. Throws a ValueError on a remainder, a division by
/// zero or an overflow.
std::int64_t evaluate(const Expression& expression, const std::int64_t* slots);

/// The one unbound name that `settle` can solve for, or null.
const Expression* solvable_name(const Expression& expression, const std::int64_t* slots);

enum class Solution { found, impossible, undetermined };

/// Makes `extent == expression` hold, by binding the extent or the solvable name if either is
/// unbound. A name is an extent too, so a negative solution is none. Throws as `evaluate` does.
Solution settle(const Expression& expression, std::int64_t& extent, std::int64_t* slots);

}  // namespace dlspan

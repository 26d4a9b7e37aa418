// Integer expressions over named extents.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dlspan {

struct Expression {
  enum class Op { constant, name, add, subtract, multiply, divide, cdiv, min, max };

  Op op = Op::constant;
  std::int64_t value = 0;  ///< Of a constant.
  std::string text;        ///< As it was written.
  int column = 0;
  std::vector<Expression> operands;  ///< None or two.
  int slot = -1;                     ///< Where a call keeps its value, once that is planned.
  bool broadcasts = false;           ///< A '#' stands before it.

  /// Calls `visit` on each name within, from left to right.
  template <class Self, class Visit>
  static void for_each_name(Self& expression, Visit&& visit) {
    if (expression.op == Op::name) visit(expression);
    for (auto& operand : expression.operands) for_each_name(operand, visit);
  }
};

}  // namespace dlspan

// Keeps a thread's floating-point state from code that may change it.
#pragma once

#include <cfenv>

namespace dlspan {

/// Restores the rounding mode, the precision, the traps and the handling of subnormals at its end.
class FloatStateGuard {
 public:
  FloatStateGuard() { std::fegetenv(&saved_); }
  FloatStateGuard(const FloatStateGuard&) = delete;
  FloatStateGuard& operator=(const FloatStateGuard&) = delete;
  ~FloatStateGuard() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace dlspan

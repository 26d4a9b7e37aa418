// A variable of a Python module that a hot path asks about.
#pragma once

#include <atomic>
#include <cstdint>

#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// While the variable is off, asking costs a load or two. Make it a constinit global.
class ModuleSwitch {
 public:
  /// `off` is a value of which there is only one object, such as False or a small int.
  constexpr ModuleSwitch(const char* module, const char* name, const Constant& off) noexcept
      : variables_(module, "__dict__"), name_(name), off_(off) {}

  /// Also true if there is no such variable. Only the first call runs Python code.
  [[nodiscard, gnu::always_inline]] bool is_on() const { return !is_known_off() && look_up(); }

 private:
  bool look_up() const;

#if PY_VERSION_HEX < 0x030C0000
  [[nodiscard]] bool is_known_off() const { return *version_ == version_when_off_; }

  static constexpr std::uint64_t unknown = 1;
  mutable const std::uint64_t* version_ = &unknown;  // the dict's, which every change replaces
  mutable std::uint64_t version_when_off_ = 0;
#else
  [[nodiscard]] bool is_known_off() const { return is_off_.load(std::memory_order_relaxed); }

  static int on_change(PyDict_WatchEvent event, PyObject* dict, PyObject* key, PyObject* value);

  static constinit inline std::atomic<const ModuleSwitch*> watched_ = nullptr;
  mutable const ModuleSwitch* next_ = nullptr;
  mutable std::atomic<bool> is_listed_ = false;
  mutable std::atomic<bool> is_off_ = false;
#endif

  Constant variables_;
  Constant name_;
  const Constant& off_;
};

}  // namespace dlspan::python

// What in PyTorch intercepts a call: autograd, a mode or a transform, autocast, the profiler.
#pragma once

#include <cstdint>

#include "python/cpython/module_switch.hpp"
#include "python/frameworks/torch/layout.hpp"
#include "python/interop/dispatch_modes.hpp"

namespace dlspan::python {

/// The dispatch keys of the calling thread, read where PyTorch keeps them.
class TorchThread {
 public:
  /// Bits of a thread's keys, as dlspan/torch/_probe.py confirms them.
  struct Fields {
    std::uint64_t harmless;  ///< Among those that it includes.
    std::uint64_t autocast;  ///< Among those that it excludes.
  };

  /// Until then, and if it never comes, PyTorch is asked.
  static void set_up(Fields fields) { fields_ = fields; }

  /// Runs no hooks, and after `prepare_dispatch_modes` no Python code at all.
  [[gnu::always_inline]] static ModeMask active_modes(ModeMask mode_mask) {
    const std::uint64_t* keys = keys_;
    if ((keys[0] | keys[1]) == 0 && !profiling_.is_on()) [[likely]] {
      return 0;
    }
    return look_closer(mode_mask);
  }

 private:
  friend void prepare_dispatch_modes();
  static ModeMask look_closer(ModeMask mode_mask);

  /// How the included and the excluded keys differ from the default.
  static constexpr std::uint64_t unknown_keys[2]{~0ULL, ~0ULL};
  static constinit inline thread_local const std::uint64_t* keys_ = unknown_keys;
  static constinit inline Fields fields_{};
  static constinit inline const Constant false_{"builtins", "False"};
  static constinit inline const ModuleSwitch profiling_{"torch.autograd.profiler",
                                                        "_is_profiler_enabled", false_};
};

/// A function mode changes no dispatch key, so only this tells of one.
constinit inline const Hook has_function_mode("torch_has_function_mode");

/// Finds all that the other functions need, which must not happen while a tensor is borrowed.
void prepare_dispatch_modes();

/// As `Reader::active_modes`, bar those of the thread. `layout` may be null. Without it, a
/// subclass's hooks must be off.
ModeMask active_modes_of(std::span<PyObject* const> tensors, const TorchLayout* layout,
                         ModeMask mode_mask);

}  // namespace dlspan::python

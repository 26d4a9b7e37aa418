#include "python/frameworks/torch/dispatch_modes.hpp"

#include "core/platform/symbols.hpp"
#include "python/frameworks/torch/autograd.hpp"

namespace dlspan::python {
namespace {

constinit const Hook mode_count("torch_mode_count");
constinit const Hook is_tracing("torch_is_tracing");
constinit const Hook is_transforming("torch_is_transforming");
constinit const Hook is_autocasting("torch_is_autocasting");
constinit const Hook dispatch_keys("torch_dispatch_keys");
constinit const Hook raw_keys("torch_raw_keys");
constinit const Hook ordinary_keys("torch_ordinary_keys");

std::uint64_t to_keys(PyObject* number) { return PyLong_AsUnsignedLongLongMask(number); }

/// Tracing ahead of the dispatcher, as torch.export does, shows only as a function mode.
ModeMask ask_pytorch(ModeMask mode_mask) {
  const auto holds = [](PyObject* function) { return is_true(call(function)); };
  ModeMask found = 0;
  if ((mode_mask & dispatch_mode::tracer) != 0 && (holds(mode_count) || holds(has_function_mode) ||
                                                   holds(is_tracing) || holds(is_transforming))) {
    found |= dispatch_mode::tracer;
  }
  if ((mode_mask & dispatch_mode::autocast) != 0 && holds(is_autocasting))
    found |= dispatch_mode::autocast;
  return found;
}

}  // namespace

ModeMask TorchThread::look_closer(ModeMask mode_mask) {
  if (keys_ == unknown_keys && fields_.autocast != 0) {
    // For a thread-local symbol, this is the address of the calling thread's own.
    if (const auto* found = find_loaded_function<std::uint64_t>(
            "libc10.so", "_ZN3c104impl26raw_local_dispatch_key_setE")) {
      keys_ = found;
    }
  }
  const std::uint64_t* keys = keys_;
  ModeMask found = profiling_.is_on() ? dispatch_mode::profiler : 0;
  if (keys == unknown_keys) return (found & mode_mask) | ask_pytorch(mode_mask);
  if ((keys[0] & ~fields_.harmless) != 0) found |= dispatch_mode::tracer;
  if ((keys[1] & fields_.autocast) != 0) found |= dispatch_mode::autocast;
  return found & mode_mask;
}

void prepare_dispatch_modes() {
  for (const Constant* each : std::initializer_list<const Constant*>{
           &mode_count, &has_function_mode, &is_tracing, &is_transforming, &is_autocasting,
           &dispatch_keys, &raw_keys, &ordinary_keys}) {
    static_cast<void>(static_cast<PyObject*>(*each));
  }
  static_cast<void>(TorchThread::profiling_.is_on());
  in_dual_level();
}

ModeMask active_modes_of(std::span<PyObject* const> tensors, const TorchLayout* layout,
                         ModeMask mode_mask) {
  const std::uint64_t ordinary = to_keys(ordinary_keys);
  ModeMask found = 0;
  for (PyObject* tensor : tensors) {
    const std::uint64_t keys = layout != nullptr
                                   ? layout->dispatch_keys(tensor)
                                   : to_keys(call(raw_keys, call(dispatch_keys, tensor)));
    if ((keys & ~ordinary) != 0) found |= dispatch_mode::stand_in;
    if (layout != nullptr && !layout->has_autograd_data(tensor)) continue;
    if (in_dual_level()) found |= dispatch_mode::tangent;
    if ((mode_mask & ~found & dispatch_mode::gradient) == 0) continue;
    const bool is_known = layout != nullptr && layout->knows_autograd();
    if (is_known ? layout->requires_grad(tensor) && layout->is_grad_enabled()
                 : is_recording_grad(tensor)) {
      found |= dispatch_mode::gradient;
    }
  }
  return found & mode_mask;
}

}  // namespace dlspan::python

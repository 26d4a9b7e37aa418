// What XLA calls, on its own threads. Nothing here touches Python.
#pragma once

#include "xla/ffi.hpp"

namespace dlspan::xla {

/// Each runs the custom call that custom_call.hpp describes, and returns null or what went wrong.
Fault* handle_on_cpu(Frame* frame) noexcept;
Fault* handle_on_cuda(Frame* frame) noexcept;

}  // namespace dlspan::xla

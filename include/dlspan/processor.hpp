// What the processor offers beyond the instructions that a library was compiled for.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/config.hpp>

namespace dlspan::detail {

/// The instructions that a loop may use. Each set includes those before it.
enum class Instructions { portable, avx2, avx512 };

#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
#define DLSPAN_X86_64 1

DLSPAN_HIDDEN inline Instructions best_instructions() {
  static const Instructions best = [] {
    __builtin_cpu_init();
    // Older Clangs cannot ask for F16C by name, and some hypervisors hide it alone.
    unsigned leaf = 1;
    unsigned features = 0;
    asm("cpuid" : "+a"(leaf), "+c"(features) : : "ebx", "edx");
    if (!__builtin_cpu_supports("avx2") || (features >> 29 & 1) == 0) return Instructions::portable;
    return __builtin_cpu_supports("avx512bw") ? Instructions::avx512 : Instructions::avx2;
  }();
  return best;
}

#else
#define DLSPAN_X86_64 0

DLSPAN_HIDDEN inline Instructions best_instructions() { return Instructions::portable; }

#endif

}  // namespace dlspan::detail

#include <dlspan/macros/end.h>

// Keeping memory alive for queued work, where no stream orders its release.
#pragma once

#include "cuda/context.hpp"

namespace dlspan::cuda {

/// Lets go of an owner. It runs on whichever thread calls `release_finished`, never on one of the
/// driver's and under no lock of this layer, so it may call CUDA, take the GIL or hold again.
using Release = void (*)(void* owner) noexcept;

/// Has a later `release_finished` call `release(owner)` once the work now on `stream` is done. If
/// the stream is being captured, that is once the graph and all its instances are destroyed.
/// It never blocks, and it starts with `release_finished`. If it throws, the owner stays the
/// caller's. Whatever is still held at exit is not released.
void hold_until_done(Stream stream, Release release, void* owner);

/// Releases the owners whose work is done. With none held it costs one load, and needs no driver.
void release_finished() noexcept;

}  // namespace dlspan::cuda

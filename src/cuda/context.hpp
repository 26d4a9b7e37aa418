// Which device the driver's calls go to, and which device a stream or an address belongs to.
#pragma once

#include <cstdint>
#include <dlspan/dtype.hpp>

#include "cuda/driver.hpp"

namespace dlspan::cuda {

/// A stream's handle. It owns nothing. Handles 0 and 1 both name the legacy default stream and 2
/// names the calling thread's default stream; every context has its own of these.
struct Stream {
  int device = 0;
  void* handle = nullptr;

  [[nodiscard]] std::uintptr_t number() const { return reinterpret_cast<std::uintptr_t>(handle); }
  [[nodiscard]] bool is_legacy() const { return number() <= 1; }
  [[nodiscard]] bool is_default() const { return number() <= 2; }

  friend bool operator==(Stream a, Stream b) {
    if (!a.is_default()) return a.handle == b.handle;
    return a.device == b.device && (a.handle == b.handle || (a.is_legacy() && b.is_legacy()));
  }
};

/// Makes a context current on this thread, and afterwards restores the caller's, or the lack of
/// one.
///
/// Every context has default streams of its own, a green one too. Those that callers mean belong to
/// the context on entry: the one that was current before the outermost scope.
class ContextScope {
 public:
  /// Takes the context on entry if that is on `device`, and otherwise the device's primary context,
  /// which the frameworks share. A device that does not exist is a ValueError.
  explicit ContextScope(int device);

  /// Takes the context that `stream` was created in; for a default stream, as above.
  explicit ContextScope(Stream stream);

  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (pushed_ != nullptr) pop();
  }

 private:
  struct Entry {
    void* context;
    int device;
  };

  static Entry entry_behind(void* current);
  void push(void* wanted, void* current);
  void pop() noexcept;

  void* pushed_ = nullptr;
  // These two are set only with `pushed_`.
  Entry entry_;
  const ContextScope* outer_;
};

/// Lets this thread make calls that a graph capture would otherwise forbid, and be invalidated by,
/// even though they touch none of its streams.
class OutsideCapture {
 public:
  OutsideCapture() { driver().exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver().exchange_capture_mode.unchecked(&mode_); }

 private:
  int mode_ = cu::capture_mode_relaxed;
};

/// Throws a ValueError unless the machine has this device.
void check_device(int device);

/// The device of this thread's current context, which it must have, as within a ContextScope.
int entered_device();

/// The same, or 0 if it has none. That needs no driver.
int current_device();

/// The device that a stream was created on. A default stream's is its `device` field.
int device_of(Stream stream);

/// Where an address points: CUDA, managed or pinned memory, and otherwise the CPU. As in DLPack,
/// pinned memory has id 0; managed memory has that of the device that it was allocated for.
Device locate(const void* address);

}  // namespace dlspan::cuda

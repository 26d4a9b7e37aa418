// What a copy knows of the caches: their lines and sets, fetching early, and writing past them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace dlspan {

inline constexpr std::int64_t line_bytes = 64;

/// 0 at the start of a cache line.
inline std::int64_t bytes_to_next_line(const std::byte* address) {
  return static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(address) % line_bytes);
}

/// Whether rows that lie `pitch` bytes apart compete for a few sets of a cache.
constexpr bool is_aliasing(std::int64_t pitch) { return pitch % 512 == 0; }

/// Asks the cache for rows that are too short and too many for the processor to foresee.
class Prefetcher {
 public:
  Prefetcher(const std::byte* first, std::int64_t rows, std::int64_t pitch, std::int64_t row_bytes)
      : row_(first), rows_(rows), pitch_(pitch), row_bytes_(row_bytes) {}

  void fetch_line() {
    if (rows_ == 0) return;
    __builtin_prefetch(row_ + offset_);
    offset_ += line_bytes;
    if (offset_ < row_bytes_) return;
    __builtin_prefetch(row_ + row_bytes_ - 1);
    offset_ = 0;
    if (--rows_ != 0) row_ += pitch_;
  }

 private:
  const std::byte* row_;
  std::int64_t rows_;
  std::int64_t pitch_;
  std::int64_t row_bytes_;
  std::int64_t offset_ = 0;
};

/// Writes one whole line, past the caches where the processor has a way.
inline void stream_line(std::byte* to, const std::byte* from) {
#if defined(__SSE2__)
  for (std::int64_t part = 0; part < line_bytes; part += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + part)));
  }
#elif defined(__aarch64__)
  using Vector [[gnu::vector_size(16)]] = std::uint8_t;
  for (std::int64_t part = 0; part < line_bytes; part += 32) {
    Vector low, high;
    std::memcpy(&low, from + part, 16);
    std::memcpy(&high, from + part + 16, 16);
    asm("stnp %q1, %q2, %0"
        : "=Q"(*reinterpret_cast<std::byte(*)[32]>(to + part))
        : "w"(low), "w"(high));
  }
#else
  std::memcpy(to, from, line_bytes);
#endif
}

/// A memcpy that does not read the destination's whole lines first. It fetches a line of `ahead`
/// for each that it writes, to keep memory busy both ways. `finish_streaming` must follow the last
/// one.
inline void stream(std::byte* to, const std::byte* from, std::int64_t bytes, Prefetcher& ahead) {
  std::int64_t done = std::min(bytes, bytes_to_next_line(to));
  if (done != 0) std::memcpy(to, from, done);
  for (; done + line_bytes <= bytes; done += line_bytes) {
    ahead.fetch_line();
    stream_line(to + done, from + done);
  }
  if (done != bytes) std::memcpy(to + done, from + done, bytes - done);
}

/// Orders streamed writes before later ones, so that other threads can synchronise with them.
/// Arm orders them as it does any write.
inline void finish_streaming() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

}  // namespace dlspan

// Keeps a torch storage's memory alive after the storage has moved on to other memory.
//
// A resize, share_memory_ and the first write after _lazy_clone all do that. PyTorch has no way to
// hold the old memory, and its own way to forbid a resize lasts for good. So the storage gets a
// deleter of ours, which calls PyTorch's once the last pin has gone as well.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "python/interop/pin.hpp"

namespace dlspan::python {

class TorchPins {
 public:
  /// The fields of a storage, as dlspan/torch/_probe.py finds them.
  struct Fields {
    std::int64_t context, deleter;  // offsets in bytes
    std::int64_t plain_deleter;     // the address of the CPU allocator's
  };

  static void set_up(const Fields& fields);

  /// Null unless the memory is from the CPU's allocator. PyTorch recognises the memory of other
  /// allocators by its deleter, so that has to stay.
  static Pin pin(std::byte* storage, void* data) {
    Entry* entry = first_of_chain(data);
    return entry != nullptr ? Pin(entry) : find_or_add(storage, data);
  }

 private:
  /// Entries are used again but never freed, so that one can be looked at without the lock.
  struct Entry : Pin::Target {
    std::atomic<void*> data;
    std::atomic<Entry*> next;
  };

  static std::atomic<Entry*>& bucket_of(const void* data) {
    return buckets_[reinterpret_cast<std::uintptr_t>(data) * 0x9e3779b97f4a7c15 >> 50];
  }

  /// Null if it is further down, or nowhere. While the caller's storage owns `data`, no entry with
  /// that address can be another allocation's.
  static Entry* first_of_chain(const void* data) {
    Entry* first = bucket_of(data).load(std::memory_order_acquire);
    return first != nullptr && first->data.load(std::memory_order_acquire) == data ? first
                                                                                   : nullptr;
  }

  static std::atomic<Entry*>& link_to(const void* data);
  static Pin find_or_add(std::byte* storage, void* data);
  static void release_for_storage(void* data) noexcept;
  static void free_memory(Pin::Target* target) noexcept;

  static constinit inline std::array<std::atomic<Entry*>, 1 << 14> buckets_{};
  static constinit inline Entry* spare_ = nullptr;
  static constinit inline Fields at_{};
};

}  // namespace dlspan::python

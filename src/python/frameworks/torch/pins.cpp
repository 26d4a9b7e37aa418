#include "python/frameworks/torch/pins.hpp"

#include <cstring>
#include <mutex>

#include "core/platform/bytes.hpp"
#include "core/platform/fork_safe_mutex.hpp"

namespace dlspan::python {
namespace {

using Deleter = void (*)(void*);

constinit ForkSafeMutex<TorchPins> mutex;

}  // namespace

void TorchPins::set_up(const Fields& fields) {
  const std::scoped_lock lock(mutex);
  if (at_.plain_deleter == 0) at_ = fields;
}

/// The link that leads to the entry for `data`, or else the null one at the end of its chain.
std::atomic<TorchPins::Entry*>& TorchPins::link_to(const void* data) {
  std::atomic<Entry*>* link = &bucket_of(data);
  while (*link != nullptr && link->load()->data != data) link = &link->load()->next;
  return *link;
}

Pin TorchPins::find_or_add(std::byte* storage, void* data) {
  if (at_.plain_deleter == 0 || load<void*>(storage, at_.context) != data) return {};
  const Deleter ours = release_for_storage;
  const auto deleter = load<Deleter>(storage, at_.deleter);
  if (deleter != ours && deleter != reinterpret_cast<Deleter>(at_.plain_deleter)) return {};
  const std::scoped_lock lock(mutex);
  std::atomic<Entry*>& link = link_to(data);
  if (link != nullptr) return Pin(link.load());
  Entry* entry = spare_ != nullptr ? std::exchange(spare_, spare_->next) : new Entry;
  entry->holders.store(1, std::memory_order_relaxed);  // the storage, or whoever it hands over to
  entry->free = free_memory;
  entry->data.store(data, std::memory_order_release);
  entry->next.store(nullptr, std::memory_order_relaxed);
  link.store(entry, std::memory_order_release);
  std::memcpy(storage + at_.deleter, static_cast<const void*>(&ours), sizeof ours);
  return Pin(entry);
}

void TorchPins::release_for_storage(void* data) noexcept {
  Entry* entry = first_of_chain(data);
  if (entry == nullptr) {
    const std::scoped_lock lock(mutex);
    entry = link_to(data);
  }
  entry->release();
}

void TorchPins::free_memory(Pin::Target* target) noexcept {
  auto* entry = static_cast<Entry*>(target);
  void* data = entry->data;
  {
    const std::scoped_lock lock(mutex);
    link_to(data).store(entry->next, std::memory_order_release);
    entry->data.store(nullptr, std::memory_order_relaxed);
    entry->next.store(std::exchange(spare_, entry), std::memory_order_relaxed);
  }
  reinterpret_cast<Deleter>(at_.plain_deleter)(data);
}

}  // namespace dlspan::python

#include "core/tensor/arena.hpp"

#include <algorithm>

namespace dlspan {

void Arena::grow(std::size_t bytes) {
  // Below malloc's threshold for mmap, so that long lists reuse warm memory.
  constexpr std::size_t block_bytes = std::size_t{32} * 1024;
  const std::size_t size = std::max(bytes, block_bytes);
  void* block = ::operator new(sizeof(Cleanup) + size);
  cleanups_ = new (block) Cleanup{cleanups_, [](Cleanup* self) { ::operator delete(self); }};
  next_ = static_cast<std::byte*>(block) + sizeof(Cleanup);
  end_ = next_ + size;
}

void Arena::clean_up() noexcept {
  while (Cleanup* cleanup = cleanups_) {
    cleanups_ = cleanup->next;
    cleanup->run(cleanup);
  }
}

}  // namespace dlspan

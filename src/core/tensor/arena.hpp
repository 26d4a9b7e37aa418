// Scratch memory for one call.
#pragma once

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

namespace dlspan {

/// Hands out memory that lasts as long as the arena: from the stack at first, then from the heap.
class Arena {
 public:
  Arena() : next_(storage_), end_(storage_ + sizeof storage_) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    if (cleanups_ != nullptr) clean_up();
  }

  /// Does the destructor's work early. Nothing may be taken afterwards.
  void clean_up() noexcept;

  /// Room for `count` uninitialised objects.
  template <class T>
  T* take(std::size_t count = 1) {
    static_assert(alignof(T) <= unit && std::is_trivially_destructible_v<T>);
    const std::size_t bytes = (count * sizeof(T) + unit - 1) / unit * unit;
    if (bytes > std::size_t(end_ - next_)) [[unlikely]] {
      grow(bytes);
    }
    return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes));
  }

  /// An object that is destroyed with the arena, in reverse order of making.
  template <class T, class... Arguments>
  T& make(Arguments&&... arguments) {
    struct Node : Cleanup {
      // With aggregate initialisation, GCC would clear the whole node first.
      explicit Node(Arguments&&... parts) : object(std::forward<Arguments>(parts)...) {}
      T object;
    };
    static_assert(alignof(Node) <= unit);
    void* memory = take<std::byte>(sizeof(Node));
    auto* node = new (memory) Node(std::forward<Arguments>(arguments)...);
    node->run = [](Cleanup* self) { static_cast<Node*>(self)->~Node(); };
    node->next = std::exchange(cleanups_, node);
    return node->object;
  }

 private:
  struct Cleanup {
    Cleanup* next;
    void (*run)(Cleanup* self);
  };

  static constexpr std::size_t unit = 8;

  void grow(std::size_t bytes);

  std::byte* next_;
  std::byte* end_;
  Cleanup* cleanups_ = nullptr;
  alignas(unit) std::byte storage_[6144];
};

}  // namespace dlspan

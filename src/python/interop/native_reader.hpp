// A reader that finds a tensor's fields in its producer's own structs.
#pragma once

#include "core/call/overloads.hpp"
#include "core/tensor/validate.hpp"
#include "python/interop/reading.hpp"

namespace dlspan::python {

/// `Self` has `bool peek(PyObject*, RawTensor&) const`, which runs no hooks and
/// declines anything unusual. All the quick ways to read follow from that one.
template <class Self>
class NativeReader : public Reader {
 public:
  bool borrow(PyObject* object, TensorRef& tensor, Arena& arena, bool /*writes*/) const override {
    RawTensor seen;
    return self().peek(object, seen) && copy_raw(seen, tensor, arena);
  }

  const TensorRule* bind(const TensorRule* rule, const Objects& objects, RoomyReading* room,
                         Checker& checker, ModeMask mode_mask) const final {
    if (self().is_thread_in_mode(mode_mask)) [[unlikely]] {
      return rule;
    }
    return bind_run<true>(rule, objects, room, checker);
  }

  [[nodiscard]] std::uint64_t kind(PyObject* object) const final {
    RawTensor seen;
    return self().peek(object, seen) ? kind_of(seen.dtype, seen.device) : 0;
  }

  /// `Self` may hide this with one that declines more, and so takes fewer steps.
  [[gnu::always_inline]] bool peek_usual(PyObject* object, RawTensor& seen) const {
    return self().peek(object, seen);
  }

  /// `Self` may hide these two, so that `bind` declines what needs a closer look. `admits` may set
  /// `is_cleared` once it knows that the rest of the call's tensors need none.
  static bool is_thread_in_mode(ModeMask /*mode_mask*/) { return false; }
  static bool admits(PyObject* /*object*/, bool& /*is_cleared*/) { return true; }

 private:
  friend Self;
  NativeReader(std::string_view reader_name, const Framework* owner, bool tracks = false) noexcept
      : Reader(reader_name, owner, tracks) {}
  ~NativeReader() = default;

  // The loop for row-major tensors is apart so that it has the registers to itself. It hands the
  // first tensor that it cannot take, and those after it, to the other.
  template <bool RowMajor>
  [[gnu::noinline]] const TensorRule* bind_run(const TensorRule* rule, const Objects& objects,
                                               RoomyReading* room, Checker& checker) const {
    PyObject* object = objects.items[rule->parameter];
    const PyTypeObject* const type = Py_TYPE(object);
    bool is_cleared = false;
    do {
      room->start(object, *this);
      checker.values[rule->parameter] = tensor_value(room);
      RawTensor seen;
      if constexpr (RowMajor) {
        if (!self().peek_usual(object, seen) || seen.rank > RoomyReading::max_rank ||
            !checker.bind_row_major(*rule, seen, *room, room->axes,
                                    room->axes + RoomyReading::max_rank)) [[unlikely]] {
          return bind_run<false>(rule, objects, room, checker);
        }
      } else {
        if (!self().peek(object, seen)) break;
        std::int64_t* const shape = seen.rank <= RoomyReading::max_rank
                                        ? room->axes
                                        : checker.arena.take<std::int64_t>(2 * seen.rank);
        if (!checker.bind(*rule, seen, *room, shape, shape + seen.rank)) break;
      }
      if (!self().admits(room->object, is_cleared)) [[unlikely]] {
        break;
      }
      ++room;
      object = objects[(++rule)->parameter];
    } while (object != nullptr && Py_TYPE(object) == type);
    return rule;
  }

  [[nodiscard]] const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace dlspan::python

// What the caller lends to a kernel: its allocator, its device and its stream.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <cstdint>
#include <dlspan/tensor.hpp>
#include <type_traits>

struct CUstream_st;

namespace dlspan {

namespace detail {

/// Unwinds a kernel whose caller already knows why.
struct AlreadyReported {};

}  // namespace detail

/// Take `Context&` as a kernel's first parameter. It is valid during the call, on its thread.
class Context {
 public:
  explicit Context(DlsContext* context) : context_(context) {}

  /// The CUDA device of the call if it has one, else the CPU.
  [[nodiscard]] Device device() const { return context_->device; }

  /// The stream to queue work on, as a cudaStream_t or CUstream.
  [[nodiscard]] CUstream_st* stream() const { return static_cast<CUstream_st*>(context_->stream); }

  /// An uninitialised host tensor, from the caller's allocator.
  template <class T, class Layout = Contiguous, class... Extent>
    requires(std::is_integral_v<Extent> && ...)
  [[nodiscard]] Tensor<T, sizeof...(Extent), Layout> empty(Extent... extents) const {
    const std::int64_t shape[] = {static_cast<std::int64_t>(extents)..., 0};
    return allocate<T, sizeof...(Extent), Layout, Memory::host>(sizeof...(Extent), shape);
  }

  /// The same on the call's device.
  template <class T, class Layout = Contiguous, class... Extent>
    requires(std::is_integral_v<Extent> && ...)
  [[nodiscard]] DeviceTensor<T, sizeof...(Extent), Layout> device_empty(Extent... extents) const {
    const std::int64_t shape[] = {static_cast<std::int64_t>(extents)..., 0};
    return allocate<T, sizeof...(Extent), Layout, Memory::device>(sizeof...(Extent), shape);
  }

  /// A contiguous tensor with the shape, dtype and kind of memory of `model`.
  template <class T, int Rank, class Layout, Memory Where>
  [[nodiscard]] auto empty_like(const BasicSpan<T, Rank, Layout, Where>& model) const {
    return allocate<std::remove_const_t<T>, Rank, Contiguous, Where>(model.rank(), model.shape(),
                                                                     model.dtype());
  }

  /// The general form, for a rank or a dtype that is known only at run time.
  template <class T, int Rank = any_rank, class Layout = Contiguous, Memory Where = Memory::host>
  [[nodiscard]] BasicTensor<T, Rank, Layout, Where> allocate(int rank, const std::int64_t* shape,
                                                             DType dtype = dtype_of<T>) const {
    DlsType type = detail::tensor_type<T, Rank, Layout, Where>();
    if (std::is_void_v<T>) type.dtype = dtype;
    DlsManagedTensor* owned = context_->allocate(context_, &type, rank, shape);
    if (owned == nullptr) throw detail::AlreadyReported{};  // NOLINT(bugprone-std-exception-*)
    return BasicTensor<T, Rank, Layout, Where>(owned);
  }

 private:
  DlsContext* context_;
};

}  // namespace dlspan

#include <dlspan/macros/end.h>

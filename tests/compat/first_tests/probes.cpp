// Kernels that show what a call saw of a tensor, and the native side of the memory tests.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlspan/dlspan.hpp>
#include <thread>
#include <tuple>

namespace {

using dlspan::Context;
using dlspan::Span;
using dlspan::Tensor;

std::uint64_t address(Span<const void> x) {
  return reinterpret_cast<std::uintptr_t>(x.data_handle());
}
DLSPAN_EXPORT(address, "x[...]");

Tensor<void> clone(Context& ctx, Span<const void> x) {
  auto y = ctx.empty_like(x);
  for (std::int64_t i = 0; i < x.size(); ++i) {
    std::memcpy(y.row<0>(i).data_handle(), x.row<0>(i).data_handle(), dlspan::itemsize(x.dtype()));
  }
  return y;
}
DLSPAN_EXPORT(clone, "x[...]");

void clear(Span<void> x) {
  for (std::int64_t i = 0; i < x.size(); ++i) {
    std::memset(x.row<0>(i).data_handle(), 0, dlspan::itemsize(x.dtype()));
  }
}
DLSPAN_EXPORT(clear, "x[...]");

template <class Layout>
void twice(Span<const float, 2> x, Span<float, 2, Layout> y) {
  for (std::int64_t i = 0; i < x.size(); ++i) y.flat(i) = 2 * x.flat(i);
}
DLSPAN_EXPORT_AS("twice", "x[m, n] -> y[m, n]", twice<dlspan::Contiguous>);
DLSPAN_EXPORT_AS("twice_by_columns", "x[m, n] -> y[m, n]", twice<dlspan::ColumnMajor>);

/// 1, 0, with a stride of -1.
Tensor<float, 1, dlspan::Strided> countdown(Context& ctx) {
  auto y = ctx.empty<float, dlspan::Strided>(2);
  y(0) = 0;
  y(1) = 1;
  y.get()->tensor.data = &y(1);
  y.get()->tensor.strides[0] = -1;
  return y;
}
DLSPAN_EXPORT(countdown, "");

void release(std::uintptr_t tensor) {
  auto* managed = reinterpret_cast<DlsManagedTensor*>(tensor);
  managed->deleter(managed);
}

void release_on_new_thread(std::uintptr_t tensor) { std::thread(release, tensor).join(); }
DLSPAN_EXPORT(release_on_new_thread, "tensor");

/// C's exit handlers run after Python has been finalised.
void release_at_exit(std::uintptr_t tensor) {
  const auto handler = [](int /*status*/, void* argument) {
    release(reinterpret_cast<std::uintptr_t>(argument));
    std::puts("released");
  };
  on_exit(handler, reinterpret_cast<void*>(tensor));
}
DLSPAN_EXPORT(release_at_exit, "tensor");

class CountingResource final : public dlspan::MemoryResource {
 public:
  using MemoryResource::MemoryResource;

  void* allocate(std::size_t bytes, void* /*stream*/) override {
    if (bytes > 4096) dlspan::fail(DLS_MEMORY_ERROR, "the budget is 4096 bytes");
    ++allocations;
    return std::malloc(bytes);
  }

  void deallocate(void* data, std::size_t /*bytes*/, void* /*stream*/) noexcept override {
    ++deallocations;
    std::free(data);
  }

  std::atomic<std::int64_t> allocations = 0;
  std::atomic<std::int64_t> deallocations = 0;
};

CountingResource& host_resource() {
  static CountingResource resource;
  return resource;
}
DLSPAN_EXPORT(host_resource, "");

dlspan::MemoryResource& rocm_resource() {
  static CountingResource resource({DLS_ROCM, 1});
  return resource;
}
DLSPAN_EXPORT(rocm_resource, "");

std::tuple<std::int64_t, std::int64_t> host_counts() {
  return {host_resource().allocations, host_resource().deallocations};
}
DLSPAN_EXPORT(host_counts, "");

}  // namespace

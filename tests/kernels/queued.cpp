// Kernels over device memory that queue a host function, which the stand-in driver can run.
#include <cuda.h>

#include <algorithm>
#include <dlspan/dlspan.hpp>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

namespace {

using dlspan::Context;
using dlspan::DeviceSpan;

void queue(Context& ctx, std::function<void()> work) {
  // It is never freed, since a graph may run it any number of times.
  auto* kept = new std::function<void()>(std::move(work));
  const auto run = [](void* function) { (*static_cast<std::function<void()>*>(function))(); };
  if (cuLaunchHostFunc(ctx.stream(), run, kept) != CUDA_SUCCESS) {
    dlspan::fail(DLS_RUNTIME_ERROR, "the driver refused the work");
  }
}

/// The stand-in keeps device memory on the host.
template <class T, int Rank>
dlspan::Span<T, Rank> on_host(const DeviceSpan<T, Rank>& x) {
  return {x.data_handle(), x.rank(), x.shape(), x.strides()};
}

void add(Context& ctx, DeviceSpan<const float> a, DeviceSpan<const float> b, DeviceSpan<float> y) {
  queue(ctx, [=] {
    for (std::int64_t i = 0; i < y.size(); ++i)
      on_host(y).flat(i) = on_host(a).flat(i) + on_host(b).flat(i);
  });
}

void twice(Context& ctx, DeviceSpan<const float> x, DeviceSpan<float> y) { add(ctx, x, x, y); }

void twice_then_fail(Context& ctx, DeviceSpan<const float> x, DeviceSpan<float> y) {
  twice(ctx, x, y);
  dlspan::fail(DLS_VALUE_ERROR, "failed after queueing");
}

dlspan::DeviceTensor<float> quadruple(Context& ctx, DeviceSpan<const float> x) {
  const auto scratch = ctx.empty_like(x);
  auto y = ctx.empty_like(x);
  add(ctx, x, x, scratch);
  add(ctx, scratch, scratch, y);
  return y;
}

void fill(Context& ctx, dlspan::Span<const float, 0> value, std::int64_t /*n*/,
          DeviceSpan<float, 1> y) {
  queue(ctx, [y, number = value()] {
    for (std::int64_t i = 0; i < y.size(); ++i) on_host(y)(i) = number;
  });
}

void padded(std::int64_t /*n*/, DeviceSpan<float, 2, dlspan::Aligned<1024>> /*y*/) {}

void to_host(dlspan::Span<const float, 1> x, dlspan::Span<float, 1> y) {
  for (std::int64_t i = 0; i < y.size(); ++i) y(i) = x(i);
}

using Vector = dlspan::DeviceTensor<float, 1>;

/// Each of these three makes vectors of `n` elements that start with those of `x`.
void declared(Context& ctx, DeviceSpan<const float, 1> x, std::int64_t n, DeviceSpan<float, 1> y) {
  queue(ctx, [=] {
    for (std::int64_t i = 0; i < std::min(x.size(), n); ++i) on_host(y)(i) = on_host(x)(i);
  });
}

Vector returned(Context& ctx, DeviceSpan<const float, 1> x, std::int64_t n) {
  Vector y = ctx.device_empty<float>(n);
  declared(ctx, x, n, y);
  return y;
}

std::vector<Vector> listed(Context& ctx, DeviceSpan<const float, 1> x, std::int64_t n) {
  std::vector<Vector> results;
  results.push_back(returned(ctx, x, n));
  results.push_back(returned(ctx, x, n));
  return results;
}

/// The call's stream and device, and the device of the driver's current context.
std::tuple<std::uint64_t, int, int> where(Context& ctx, DeviceSpan<const float> /*x*/) {
  CUdevice current = -1;
  cuCtxGetDevice(&current);
  return {reinterpret_cast<std::uint64_t>(ctx.stream()), ctx.device().id, current};
}

/// Has device memory, which is a copy of its own or else kept.
struct Store {
  void read(Context& ctx, int /*m*/, int /*n*/, DeviceSpan<float> y) const {
    queue(ctx, [x = DeviceSpan<const float>(memory), y] {
      for (std::int64_t i = 0; i < y.size(); ++i) on_host(y).flat(i) = on_host(x).flat(i);
    });
  }

  dlspan::DeviceTensor<float> memory;
};
DLSPAN_CLASS(Store);

struct SharedStore {
  std::shared_ptr<Store> store;
};
DLSPAN_CLASS(SharedStore);

using Writable = DeviceSpan<float, dlspan::any_rank, dlspan::Contiguous>;

Store copied(Context& ctx, Writable x) {
  Store copy{ctx.empty_like(x)};
  Store{ctx.keep(x)}.read(ctx, 0, 0, copy.memory);
  return copy;
}

Store filled(Context& ctx, dlspan::Span<const float, 0> value) {
  const std::int64_t count = 6;
  Store store{
      ctx.allocate<float, dlspan::any_rank, dlspan::Contiguous, dlspan::Memory::device>(1, &count)};
  fill(ctx, value, count, store.memory.row(0));
  return store;
}

}  // namespace

DLSPAN_EXPORT_AS("Store", "x[...]", copied);
DLSPAN_EXPORT_AS("SharedStore", "x[...]", [](Context& ctx, Writable x) {
  return SharedStore{std::make_shared<Store>(copied(ctx, x))};
});
DLSPAN_PROPERTY("SharedStore.state", [](Context& ctx, const SharedStore& self) {
  return ctx.adopt(self.store->memory, self.store);
});
DLSPAN_EXPORT_AS("SharedStore.assign", "self, x[...]",
                 [](Context& ctx, SharedStore& self, Writable x) {
                   Store{ctx.keep(x)}.read(ctx, 0, 0, self.store->memory);
                 });
DLSPAN_EXPORT_AS("Store.filled", "value[]", filled);
DLSPAN_EXPORT_AS("keeping", "x[...]", [](Context& ctx, Writable x) { return Store{ctx.keep(x)}; });
DLSPAN_EXPORT_AS("Store.read", "self, m, n -> y[m, n]", &Store::read);
DLSPAN_EXPORT_AS("Store.replace", "self, x[...]",
                 [](Context& ctx, Store& self, Writable x) { self.memory = ctx.keep(x); });
DLSPAN_EXPORT_AS("Store.drain", "self, m, n -> y[m, n]",
                 [](Context& ctx, Store& self, int m, int n, DeviceSpan<float> y) {
                   self.read(ctx, m, n, y);
                   self.memory = {};
                 });
DLSPAN_EXPORT_AS("Store.release", "self", [](Store& self) { return std::move(self.memory); });
DLSPAN_EXPORT_AS("Store.swap", "self, other",
                 [](Store& self, Store& other) { std::swap(self.memory, other.memory); });
DLSPAN_EXPORT_AS("Store.empty", "", [] { return Store{}; });
DLSPAN_EXPORT_AS("Store.where", "self",
                 [](Context& ctx, const Store& self) { return where(ctx, self.memory); });
DLSPAN_EXPORT_AS("Store.address", "self", [](const Store& self) {
  return reinterpret_cast<std::uintptr_t>(self.memory.data_handle());
});
DLSPAN_EXPORT_AS("adopt_kept", "x[...]", [](Context& ctx, Writable x) {
  return ctx.adopt<dlspan::Memory::device>(x.data_handle(), ctx.keep(x), x.size());
});
DLSPAN_EXPORT_AS("kept_const", "x[...]",
                 [](Context& ctx, DeviceSpan<const float> x) { return ctx.keep(x); });
DLSPAN_EXPORT(add, "a[...], b[...] -> y[...]");
DLSPAN_EXPORT(twice, "x[...] -> y[...]");
DLSPAN_EXPORT(twice_then_fail, "x[...] -> y[...]");
DLSPAN_EXPORT(quadruple, "x[...]");
DLSPAN_EXPORT(fill, "value[], n -> y[n]");
DLSPAN_EXPORT(padded, "n -> y[n, 3]");
DLSPAN_EXPORT(to_host, "x[n] -> y[n]");
DLSPAN_EXPORT(declared, "x[m], n -> y[n]");
DLSPAN_EXPORT(returned, "x[m], n");
DLSPAN_EXPORT(listed, "x[m], n");
DLSPAN_EXPORT(where, "x[...]");

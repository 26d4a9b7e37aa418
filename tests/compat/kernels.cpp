// Every kind of parameter and result, for the frozen headers beside this file.
#include <cstdlib>
#include <dlspan/dlspan.hpp>
#include <tuple>
#include <vector>

using dlspan::Context;
using dlspan::List;
using dlspan::Span;
using dlspan::Tensor;
using std::optional;
using Vector = Span<const float, 1>;

template <class T>
void affine(Span<const T> x, double scale, optional<Span<const T, 1>> bias, Span<T> y) {
  for (std::int64_t i = 0; i < x.size(); ++i) {
    y.flat(i) = T(scale * x.flat(i)) + (bias ? (*bias)[i % x.extent(-1)] : 0);
  }
}
DLSPAN_EXPORT_AS("affine", "x[..., d], scale = 2.0, *, bias[d] = None -> y[..., d] aliases x",
                 affine<float>, affine<std::int16_t>, "Scales and shifts.", dlspan::keep_gil);

void layouts(Span<const dlspan::half, 2> x, Span<float, 2, dlspan::Contiguous> rows,
             Span<float, 2, dlspan::ColumnMajor> columns, Span<float, 2, dlspan::UnitStride> unit,
             optional<Span<float, 2, dlspan::Aligned<32>>> aligned) {
  for (std::int64_t i = 0; i < x.extent(0); ++i) {
    for (std::int64_t j = 0; j < x.extent(1); ++j) {
      rows(i, j) = columns(i, j) = unit(i, j) = x(i, j);
      if (aligned) (*aligned)(i, j) = x(i, j);
    }
  }
}
DLSPAN_EXPORT(layouts, "x[m, n] -> rows[m, n], columns[m, n], unit[m, n], aligned[m, n]?");

void repeat(List<Vector> xs, List<int> offsets, const std::vector<Span<float, 1>>& ys) {
  for (std::int64_t i = 0; i < xs.size(); ++i) {
    for (std::int64_t j = 0; j < ys[i].size(); ++j) ys[i][j] = xs[i][j / 2] + float(offsets[i]);
  }
}
DLSPAN_EXPORT(repeat, "xs[t][n], offsets[t] -> ys[t][2 * n]");

void ones(const std::vector<std::int64_t>& /*shape*/, dlspan::DType /*dtype*/, Span<void> y) {
  for (std::int64_t i = 0; i < y.size(); ++i) y.as<double>().flat(i) = 1;
}
DLSPAN_EXPORT(ones, "shape, dtype = 'float64' -> y[...shape]");

auto echo(std::int8_t small, std::uint64_t large, float real, bool flag, std::string_view text,
          dlspan::DType dtype, const std::vector<int>& list, optional<int> maybe) {
  return std::tuple(small, large, real, flag, std::string(text), dtype, list, maybe);
}
DLSPAN_EXPORT(echo, "small, large, real, flag, text, dtype, list = (1, 2), maybe = None");

auto split(Context& context, Vector x, std::int64_t count) {
  DLSPAN_CHECK(count <= x.size(), "count is ", count);
  auto head = context.empty<float>(count);
  for (std::int64_t i = 0; i < count; ++i) head[i] = x[i];
  std::vector<Tensor<float, 0>> rest;
  for (std::int64_t i = count; i < x.size(); ++i)
    rest.emplace_back(context.empty<float>())() = x[i];
  return std::pair(std::move(head), std::move(rest));
}
DLSPAN_EXPORT(split, "x[n], count -> head, rest");

void on_device(dlspan::DeviceSpan<float> /*x*/) {}
DLSPAN_EXPORT(on_device, "x[...]");

class Heap final : public dlspan::MemoryResource {
  void* allocate(std::size_t bytes, void* /*stream*/) override { return std::calloc(bytes, 1); }
  void deallocate(void* data, std::size_t /*bytes*/, void* /*stream*/) noexcept override {
    std::free(data);
  }
};

dlspan::MemoryResource& heap() {
  static Heap resource;
  return resource;
}
DLSPAN_EXPORT(heap, "");

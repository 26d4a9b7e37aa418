// Kernels of the kind that libraries ship. None of them checks a shape or a dtype itself.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <dlspan/dlspan.hpp>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

namespace {

using dlspan::bfloat16;
using dlspan::half;
using dlspan::List;
using dlspan::Span;
using std::int32_t;
using std::int64_t;

template <class T>
void add_rmsnorm(Span<T> x, Span<T> residual, Span<const T, 1> weight, float eps) {
  dlspan::for_each_row(
      [&](auto row, auto sum) {
        float squares = 0;
        for (int64_t i = 0; i < row.size(); ++i) {
          sum[i] += row[i];
          squares += sum[i] * sum[i];
        }
        const float scale = 1 / std::sqrt(squares / float(row.size()) + eps);
        for (int64_t i = 0; i < row.size(); ++i) row[i] = sum[i] * scale * weight[i];
      },
      x, residual);
}
DLSPAN_EXPORT_AS("add_rmsnorm", "x[..., d], residual[..., d], weight[d], eps = 1e-6",
                 add_rmsnorm<float>, add_rmsnorm<half>, add_rmsnorm<bfloat16>);

void silu_and_mul(Span<const float> x, Span<float> y) {
  const int64_t d = y.extent(-1);
  dlspan::for_each_row(
      [d](auto in, auto out) {
        for (int64_t i = 0; i < d; ++i) out[i] = in[i] / (1 + std::exp(-in[i])) * in[d + i];
      },
      x, y);
}
DLSPAN_EXPORT(silu_and_mul, "x[..., 2 * d] -> y[..., d]");

template <class Fp8>
void quantize(Span<const float, 2> x, int64_t group, dlspan::DType /*dtype*/, Span<Fp8, 2> q,
              Span<float, 2> scales) {
  for (int64_t row = 0; row < scales.extent(0); ++row) {
    for (int64_t g = 0; g < scales.extent(1); ++g) {
      float largest = 1e-10F;
      for (int64_t i = g * group; i < (g + 1) * group; ++i)
        largest = std::max(largest, std::abs(x(row, i)));
      const float scale = scales(row, g) = largest / Fp8::max();
      for (int64_t i = g * group; i < (g + 1) * group; ++i) q(row, i) = x(row, i) / scale;
    }
  }
}
DLSPAN_EXPORT_AS("quantize",
                 "x[m, k], group, dtype = 'float8_e4m3fn' -> q[m, k], scales[m, k / group]",
                 quantize<dlspan::float8_e4m3fn>, quantize<dlspan::float8_e5m2>);

void adam(List<Span<float>> params, List<Span<const float>> grads, List<Span<float>> means,
          List<Span<float>> squares, int step, double lr, double beta1, double beta2, double eps) {
  for (int64_t t = 0; t < params.size(); ++t) {
    for (int64_t i = 0; i < params[t].size(); ++i) {
      const double grad = grads[t].flat(i);
      const double mean = means[t].flat(i) = float(beta1 * means[t].flat(i) + (1 - beta1) * grad);
      const double square = squares[t].flat(i) =
          float(beta2 * squares[t].flat(i) + (1 - beta2) * grad * grad);
      const double root = std::sqrt(square / (1 - std::pow(beta2, step)));
      params[t].flat(i) -= float(lr * mean / (1 - std::pow(beta1, step)) / (root + eps));
    }
  }
}
DLSPAN_EXPORT(adam,
              "params[t][...], grads[t][...], means[t][...], squares[t][...], step, "
              "*, lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8");

template <class Index, class Value>
void spmv(Span<const Index, 1> indptr, Span<const Index, 1> index, Span<const Value, 1> value,
          Span<const Value, 1> x, Span<Value, 1> y) {
  for (int64_t row = 0; row < y.size(); ++row) {
    y[row] = 0;
    for (Index i = indptr[row]; i < indptr[row + 1]; ++i) y[row] += value[i] * x[index[i]];
  }
}
DLSPAN_EXPORT_AS("spmv", "indptr[m + 1], index[z], value[z], x[_] -> y[m]", spmv<int32_t, float>,
                 spmv<int32_t, double>, spmv<int64_t, float>, spmv<int64_t, double>);

void topk(Span<const float> x, int64_t k, Span<float> values, Span<int64_t> indices) {
  std::vector<int64_t> order(x.extent(-1));
  dlspan::for_each_row(
      [&](auto row, auto best, auto where) {
        std::iota(order.begin(), order.end(), 0);
        std::partial_sort(order.begin(), order.begin() + best.size(), order.end(),
                          [&](int64_t a, int64_t b) { return row[a] > row[b]; });
        for (int64_t i = 0; i < std::min(k, row.size()); ++i) best[i] = row[where[i] = order[i]];
      },
      x, values, indices);
}
DLSPAN_EXPORT(topk, "x[..., n], k -> values[..., min(k, n)], indices[..., min(k, n)]");

/// Writes each request's number of tokens to the workspace. The plan is the page size and the
/// number of requests.
std::vector<int64_t> plan(Span<int32_t, 1> workspace, Span<const int32_t, 1> indptr,
                          Span<const int32_t, 1> last_page_length, int page_size) {
  for (int64_t b = 0; b < last_page_length.size(); ++b) {
    workspace[b] = (indptr[b + 1] - indptr[b] - 1) * page_size + last_page_length[b];
  }
  return {page_size, last_page_length.size()};
}
DLSPAN_EXPORT(plan, "workspace[b + spare], indptr[b + 1], last_page_length[b], page_size");

void run(Span<const int32_t, 1> workspace, List<int64_t> plan, Span<const float, 3> q,
         Span<const float, 4> k, Span<const float, 4> v, Span<const int32_t, 1> indptr,
         Span<const int32_t, 1> pages, std::optional<float> scale, Span<float, 3> out,
         std::optional<Span<float, 2>> lse) {
  const int64_t page_size = plan[0];
  const int64_t d = q.extent(2);
  const float factor = scale.value_or(1 / std::sqrt(float(d)));
  for (int64_t b = 0; b < q.extent(0); ++b) {
    for (int64_t h = 0; h < q.extent(1); ++h) {
      const int64_t kv_head = h / (q.extent(1) / k.extent(2));
      float total = 0;
      for (int64_t i = 0; i < d; ++i) out(b, h, i) = 0;
      for (int64_t token = 0; token < workspace[b]; ++token) {
        const int64_t page = pages[indptr[b] + token / page_size];
        float score = 0;
        for (int64_t i = 0; i < d; ++i)
          score += q(b, h, i) * k(page, token % page_size, kv_head, i);
        const float weight = std::exp(factor * score);
        total += weight;
        for (int64_t i = 0; i < d; ++i)
          out(b, h, i) += weight * v(page, token % page_size, kv_head, i);
      }
      for (int64_t i = 0; i < d; ++i) out(b, h, i) /= total;
      if (lse) (*lse)(b, h) = std::log(total);
    }
  }
}
DLSPAN_EXPORT(run,
              "workspace[b + spare], plan[2], q[b, g * h, d], k[p, s, h, d], v[p, s, h, d], "
              "indptr[b + 1], pages[_], *, scale = None -> out[b, g * h, d], lse[b, g * h]?");

void rotate(Span<const float, 3> x, Span<const int64_t, 1> positions, float theta,
            Span<float, 3> y) {
  const int64_t pairs = x.extent(2) / 2;
  for (int64_t n = 0; n < x.extent(0); ++n) {
    for (int64_t h = 0; h < x.extent(1); ++h) {
      for (int64_t i = 0; i < pairs; ++i) {
        const float angle = float(positions[n]) * std::pow(theta, -float(i) / float(pairs));
        const float a = x(n, h, i);
        const float b = x(n, h, pairs + i);
        y(n, h, i) = a * std::cos(angle) - b * std::sin(angle);
        y(n, h, pairs + i) = b * std::cos(angle) + a * std::sin(angle);
      }
    }
  }
}

void rope(Span<const float, 3> q, Span<const float, 3> k, Span<const int64_t, 1> positions,
          float theta, Span<float, 3> q_out, Span<float, 3> k_out) {
  rotate(q, positions, theta, q_out);
  rotate(k, positions, theta, k_out);
}
DLSPAN_EXPORT(rope,
              "q[n, h, 2 * r], k[n, g, 2 * r], positions[n], theta = 1e4 "
              "-> q_out[n, h, 2 * r] aliases q, k_out[n, g, 2 * r] aliases k");

void rope_in_place(Span<float, 3> q, Span<float, 3> k, Span<const int64_t, 1> positions,
                   float theta) {
  rope(q, k, positions, theta, q, k);
}
DLSPAN_EXPORT(rope_in_place, "q[n, _, 2 * r], k[n, _, 2 * r], positions[n], theta = 1e4");

template <class T>
void arange(int64_t start, int64_t /*stop*/, int64_t step, dlspan::DType /*dtype*/, Span<T, 1> y) {
  for (int64_t i = 0; i < y.size(); ++i) y[i] = static_cast<T>(start + i * step);
}
DLSPAN_EXPORT_AS("arange",
                 "start, stop, step = 1, *, dtype = 'int32' -> y[max(cdiv(stop - start, step), 0)]",
                 arange<int32_t>, arange<int64_t>, arange<float>);

}  // namespace

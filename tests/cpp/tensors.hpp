// Tensors for tests, and the slow, plain answers to compare with.
#pragma once

#include <algorithm>
#include <cstdint>
#include <dlspan/error.hpp>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "core/tensor/layout.hpp"

namespace dlspan::testing {

using Numbers = std::vector<std::int64_t>;

inline DType bytes_dtype(std::int64_t bytes) { return {DLS_UINT, 8, std::uint16_t(bytes)}; }

/// Row-major unless `strides` are given.
inline TensorLayout tensor_at(void* data, DType dtype, const Numbers& shape, Numbers strides = {}) {
  if (strides.empty()) {
    strides.resize(shape.size());
    fill_row_major_strides(shape, strides.data());
  }
  TensorRef origin{};
  origin.data = data;
  origin.device = cpu;
  origin.dtype = dtype;
  TensorLayout tensor(origin);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) tensor.append(shape[axis], strides[axis]);
  return tensor;
}

/// For tests that never follow the address.
inline TensorLayout tensor_at(std::int64_t address, DType dtype, const Numbers& shape,
                              const Numbers& strides = {}) {
  return tensor_at(reinterpret_cast<void*>(address), dtype, shape, strides);
}

inline Numbers shape_of(const TensorRef& tensor) {
  return {tensor.shape, tensor.shape + tensor.rank};
}

/// The address of every element, in row-major order.
inline Numbers addresses(const TensorRef& tensor) {
  Numbers all{std::int64_t(tensor.address())};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    Numbers next;
    next.reserve(all.size() * tensor.shape[axis]);
    const std::int64_t item = itemsize(tensor.dtype);
    for (const std::int64_t start : all) {
      for (std::int64_t i = 0; i < tensor.shape[axis]; ++i) {
        next.push_back(start + i * tensor.strides[axis] * item);
      }
    }
    all = std::move(next);
  }
  return all;
}

/// The status of the Error that `action` throws, or 0.
template <class Action>
int status_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.status();
  }
  return 0;
}

inline std::string describe(const TensorRef& tensor) {
  return concat(to_string(tensor.dtype), " at ", tensor.address(), " shape ",
                to_string(tensor.extents()), " strides ", to_string(tensor.steps()));
}

/// The same sequence on every run and with every standard library.
class Random {  // NOLINT(bugprone-random-generator-seed)
 public:
  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + std::int64_t(engine_() % std::uint64_t(high - low + 1));
  }
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  std::int64_t among(const Numbers& choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }

  Numbers numbers(std::int64_t count, std::int64_t low, std::int64_t high) {
    Numbers result(count);
    for (std::int64_t& number : result) number = between(low, high);
    return result;
  }

  Numbers permutation(std::int64_t count) {
    Numbers result(count);
    std::iota(result.begin(), result.end(), 0);
    for (std::int64_t i = 1; i < count; ++i) std::swap(result[i], result[between(0, i)]);
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace dlspan::testing

#define EXPECT_REFUSED(status, ...) \
  EXPECT_EQ(::dlspan::testing::status_of([&] { __VA_ARGS__; }), status)

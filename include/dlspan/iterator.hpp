// The iterator of a span of rank 1 with any stride.
#pragma once

#include <dlspan/macros/begin.h>

#include <cstdint>
#include <dlspan/config.hpp>
#include <string>  // For the iterator tags, since <iterator> takes long to compile.
#include <type_traits>

namespace dlspan::detail {

/// It counts, because with stride 0 every element has the same address.
template <class T>
class StridedIterator {
  using Self = StridedIterator;

 public:
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::remove_cv_t<T>;
  using difference_type = std::int64_t;
  using pointer = T*;
  using reference = T&;

  StridedIterator() = default;
  DLSPAN_HOST_DEVICE constexpr StridedIterator(T* data, std::int64_t stride, std::int64_t index)
      : data_(data), stride_(stride), index_(index) {}

  DLSPAN_HOST_DEVICE constexpr T& operator[](std::int64_t n) const {
    return data_[(index_ + n) * stride_];
  }
  DLSPAN_HOST_DEVICE constexpr T& operator*() const { return (*this)[0]; }
  DLSPAN_HOST_DEVICE constexpr T* operator->() const { return &(*this)[0]; }

  DLSPAN_HOST_DEVICE constexpr Self operator+(std::int64_t n) const {
    return {data_, stride_, index_ + n};
  }
  DLSPAN_HOST_DEVICE friend constexpr Self operator+(std::int64_t n, Self it) { return it + n; }
  DLSPAN_HOST_DEVICE constexpr Self operator-(std::int64_t n) const { return *this + -n; }
  DLSPAN_HOST_DEVICE constexpr std::int64_t operator-(Self it) const { return index_ - it.index_; }

  DLSPAN_HOST_DEVICE constexpr Self& operator+=(std::int64_t n) { return *this = *this + n; }
  DLSPAN_HOST_DEVICE constexpr Self& operator-=(std::int64_t n) { return *this = *this - n; }
  DLSPAN_HOST_DEVICE constexpr Self& operator++() { return *this += 1; }
  DLSPAN_HOST_DEVICE constexpr Self& operator--() { return *this -= 1; }
  DLSPAN_HOST_DEVICE constexpr Self operator++(int) { return ++*this - 1; }
  DLSPAN_HOST_DEVICE constexpr Self operator--(int) { return --*this + 1; }

  DLSPAN_HOST_DEVICE constexpr bool operator==(Self it) const { return index_ == it.index_; }
  DLSPAN_HOST_DEVICE constexpr bool operator<(Self it) const { return index_ < it.index_; }
  DLSPAN_HOST_DEVICE constexpr bool operator>(Self it) const { return index_ > it.index_; }
  DLSPAN_HOST_DEVICE constexpr bool operator<=(Self it) const { return index_ <= it.index_; }
  DLSPAN_HOST_DEVICE constexpr bool operator>=(Self it) const { return index_ >= it.index_; }

 private:
  T* data_ = nullptr;
  std::int64_t stride_ = 0;
  std::int64_t index_ = 0;
};

}  // namespace dlspan::detail

#include <dlspan/macros/end.h>

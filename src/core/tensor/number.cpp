#include "core/tensor/number.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <dlspan/floats.hpp>
#include <limits>

namespace dlspan {
namespace {

static_assert(std::endian::native == std::endian::little);

/// The conversions of one floating-point format, whose bits are at the low end of a word.
struct RealFormat {
  DType dtype;
  double (*decode)(std::uint64_t);
  std::uint64_t (*encode)(double);
};

template <class T>
constexpr RealFormat format_of{without_padding(dtype_of<T>),
                               [](std::uint64_t bits) {
                                 T value{};
                                 std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
                                 return static_cast<double>(value);
                               },
                               [](double number) {
                                 const auto value = static_cast<T>(number);
                                 std::uint64_t bits = 0;
                                 std::memcpy(&bits, &value, sizeof value);
                                 return bits;
                               }};

constexpr RealFormat real_formats[] = {format_of<float>,
                                       format_of<double>,
                                       format_of<half>,
                                       format_of<bfloat16>,
                                       format_of<float8_e3m4>,
                                       format_of<float8_e4m3>,
                                       format_of<float8_e4m3b11fnuz>,
                                       format_of<float8_e4m3fn>,
                                       format_of<float8_e4m3fnuz>,
                                       format_of<float8_e5m2>,
                                       format_of<float8_e5m2fnuz>,
                                       format_of<float8_e8m0fnu>,
                                       format_of<float6_e2m3fn>,
                                       format_of<float6_e3m2fn>,
                                       format_of<float4_e2m1fn>};

/// Of a lane, or of half a complex one. Null if that is no real number that a double holds.
const RealFormat* real_format(DType dtype) {
  DType part{without_padding(dtype).code, dtype.bits, 1};
  if (is_complex(dtype)) {
    part.code = dtype.code == DLS_COMPLEX ? DLS_FLOAT : DLS_BFLOAT;
    part.bits /= 2;
  }
  for (const RealFormat& format : real_formats) {
    if (format.dtype == part) return &format;
  }
  return nullptr;
}

bool is_integral(DType dtype) { return number_kind(dtype) <= NumberKind::integer; }

bool is_signed(DType dtype) { return without_padding(dtype).code == DLS_INT; }

std::uint64_t low_bits(std::uint64_t word, int count) {
  return word << (64 - count) >> (64 - count);
}

std::int64_t sign_extend(std::uint64_t word, int count) {
  return static_cast<std::int64_t>(word << (64 - count)) >> (64 - count);
}

template <class T>
T load_as(const std::byte* data, std::int64_t first_bit) {
  T value;
  std::memcpy(&value, data + (first_bit >> 3), sizeof value);
  return value;
}

/// DLPack packs from the low bits up. Only fields of under a byte start inside one.
std::uint64_t load_bits(const std::byte* data, std::int64_t first, int count) {
  if (count == 64) return load_as<std::uint64_t>(data, first);
  if (count == 32) return load_as<std::uint32_t>(data, first);
  if (count == 16) return load_as<std::uint16_t>(data, first);
  if (count == 8) return load_as<std::uint8_t>(data, first);
  const int skipped = static_cast<int>(first & 7);
  std::uint64_t word = 0;
  std::memcpy(&word, data + (first >> 3), (skipped + count + 7) / 8);
  return low_bits(word >> skipped, count);
}

/// The usual case, which needs no search for the format.
template <class T>
bool store_as(double number, void* data, DType dtype) {
  if (dtype != dtype_of<T> || !(std::abs(number) <= std::numeric_limits<T>::max())) return false;
  const auto value = static_cast<T>(number);
  std::memcpy(data, &value, sizeof value);
  return true;
}

bool store_integer(const Number& number, void* data, DType dtype) {
  const int bits = dtype.code == DLS_BOOL ? 1 : dtype.bits;
  const std::uint64_t word = low_bits(number.bits, bits);
  std::memcpy(data, &word, itemsize(dtype));
  const std::int64_t extended = sign_extend(word, bits);
  const bool is_negative = is_signed(dtype) && extended < 0;
  return !number.is_huge && is_negative == (number.real < 0) &&
         (is_negative ? std::uint64_t(extended) : word) == number.bits;
}

}  // namespace

bool has_numbers(DType dtype) {
  if (dtype == dtype_of<float> || dtype == dtype_of<double>) return true;
  return is_integral(dtype) ? dtype.bits <= 64 : real_format(dtype) != nullptr;
}

Number load(const void* data, std::int64_t first_bit, DType dtype) {
  const auto* bytes = static_cast<const std::byte*>(data);
  if (dtype == dtype_of<float>) return Number::of(double{load_as<float>(bytes, first_bit)});
  if (dtype == dtype_of<double>) return Number::of(load_as<double>(bytes, first_bit));
  if (is_integral(dtype)) {
    const std::uint64_t word = load_bits(bytes, first_bit, dtype.bits);
    if (dtype.code == DLS_BOOL) return Number::of(word != 0);
    return is_signed(dtype) ? Number::of(sign_extend(word, dtype.bits)) : Number::of(word);
  }
  const RealFormat& format = *real_format(dtype);
  const int bits = format.dtype.bits;
  const auto part = [&](std::int64_t at) { return format.decode(load_bits(bytes, at, bits)); };
  return {number_kind(dtype), part(first_bit), is_complex(dtype) ? part(first_bit + bits) : 0};
}

bool store(const Number& number, void* data, DType dtype) {
  if (store_as<float>(number.real, data, dtype) || store_as<double>(number.real, data, dtype))
    return true;
  if (is_integral(dtype)) return store_integer(number, data, dtype);
  const RealFormat& format = *real_format(dtype);
  const std::int64_t bytes = itemsize(format.dtype);
  const auto store_part = [&](std::int64_t at, double given) {
    const std::uint64_t word = format.encode(given);
    std::memcpy(static_cast<std::byte*>(data) + at, &word, bytes);
    const double stored = format.decode(word);
    return std::isnan(given) == std::isnan(stored) && std::isinf(given) == std::isinf(stored);
  };
  const bool holds_real =
      store_part(0, number.real) && !(number.is_huge && std::isinf(number.real));
  return (!is_complex(dtype) || store_part(bytes, number.imag)) && holds_real;
}

}  // namespace dlspan

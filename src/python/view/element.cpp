#include "python/view/element.hpp"

#include <bit>
#include <cstring>
#include <dlspan/floats.hpp>

#include "python/cpython/errors.hpp"

namespace dlspan::python {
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

bool is_integral(DType dtype) {
  const int code = without_padding(dtype).code;
  return (code == DLS_INT || code == DLS_UINT || code == DLS_BOOL) && dtype.bits <= 64;
}

std::uint64_t low_bits(std::uint64_t word, int count) {
  return word << (64 - count) >> (64 - count);
}

std::int64_t sign_extend(std::uint64_t word, int count) {
  return static_cast<std::int64_t>(word << (64 - count)) >> (64 - count);
}

/// DLPack packs from the low bits up. Only fields of under a byte start inside one.
std::uint64_t load_bits(const std::byte* data, std::int64_t first, int count) {
  const int skipped = static_cast<int>(first & 7);
  std::uint64_t word = 0;
  std::memcpy(&word, data + (first >> 3), (skipped + count + 7) / 8);
  return low_bits(word >> skipped, count);
}

Ref read_lane(const std::byte* data, std::int64_t first_bit, DType dtype) {
  if (is_integral(dtype)) {
    const std::uint64_t word = load_bits(data, first_bit, dtype.bits);
    if (dtype.code == DLS_BOOL) return to_python(word != 0);
    return without_padding(dtype).code == DLS_INT ? to_python(sign_extend(word, dtype.bits))
                                                  : to_python(word);
  }
  const RealFormat& format = *real_format(dtype);
  const int bits = format.dtype.bits;
  const auto part = [&](std::int64_t at) { return format.decode(load_bits(data, at, bits)); };
  if (!is_complex(dtype)) return to_python(part(first_bit));
  return Ref::own(PyComplex_FromDoubles(part(first_bit), part(first_bit + bits)));
}

std::uint64_t encode_integer(PyObject* number, DType dtype) {
  const bool is_signed = without_padding(dtype).code == DLS_INT;
  const int bits = dtype.code == DLS_BOOL ? 1 : dtype.bits;
  const Ref integer = Ref::own(PyNumber_Index(number));
  const std::uint64_t word = low_bits(PyLong_AsUnsignedLongLongMask(integer), bits);
  const Ref stored = is_signed ? to_python(sign_extend(word, bits)) : to_python(word);
  if (checked(PyObject_RichCompareBool(stored, integer, Py_EQ)) == 0) {
    fail(DLS_OVERFLOW_ERROR, "the number does not fit in ", to_string(dtype));
  }
  return word;
}

}  // namespace

bool has_python_value(DType dtype) { return is_integral(dtype) || real_format(dtype) != nullptr; }

Ref read_element(const void* data, std::int64_t offset, DType dtype) {
  // Eight elements always fill whole bytes, and counting every bit could overflow.
  const int bits = storage_bits(dtype);
  const auto* start = static_cast<const std::byte*>(data) + (offset >> 3) * bits;
  const auto lane = [&](std::int64_t i) {
    return read_lane(start, (offset & 7) * bits + i * (bits / dtype.lanes), dtype);
  };
  return dtype.lanes == 1 ? lane(0) : tuple_of(dtype.lanes, lane);
}

void write_element(PyObject* number, void* data, DType dtype) {
  if (!has_python_value(dtype) || dtype.lanes != 1 || is_packed(dtype)) {
    fail(DLS_TYPE_ERROR, "a number cannot be assigned to ", to_string(dtype),
         "; assign a tensor of that dtype");
  }
  const auto store = [&](std::int64_t at, std::uint64_t word, std::int64_t bytes) {
    std::memcpy(static_cast<std::byte*>(data) + at, &word, bytes);
  };
  const std::int64_t bytes = itemsize(dtype);
  if (is_integral(dtype)) return store(0, encode_integer(number, dtype), bytes);
  const Py_complex value =
      is_complex(dtype) ? PyComplex_AsCComplex(number) : Py_complex{PyFloat_AsDouble(number), 0};
  if (PyErr_Occurred() != nullptr) throw_python_error();
  const RealFormat& format = *real_format(dtype);
  if (!is_complex(dtype)) return store(0, format.encode(value.real), bytes);
  store(0, format.encode(value.real), bytes / 2);
  store(bytes / 2, format.encode(value.imag), bytes / 2);
}

}  // namespace dlspan::python

#include "core/tensor/dtype.hpp"

#include <gtest/gtest.h>

#include <complex>

#include "core/tensor/device.hpp"

namespace dlspan {
namespace {

static_assert(dtype_of<const float> == DType{DLS_FLOAT, 32, 1});
static_assert(dtype_of<unsigned long long> == DType{DLS_UINT, 64, 1});
static_assert(dtype_of<std::complex<double>> == DType{DLS_COMPLEX, 128, 1});
static_assert(!element<long double> && !element<int*>);

TEST(DType, EveryKnownDTypeHasANameThatParsesBack) {
  int known = 0;
  for (int code = 0; code < 256; ++code) {
    for (int bits = 0; bits < 256; ++bits) {
      for (const int lanes : {0, 1, 2, 4}) {
        const DType dtype{std::uint8_t(code), std::uint8_t(bits), std::uint16_t(lanes)};
        if (!is_known(dtype)) continue;
        ++known;
        EXPECT_EQ(parse_dtype(to_string(dtype)), dtype) << to_string(dtype);
      }
    }
  }
  EXPECT_GT(known, 100);
}

TEST(DType, SubByteNamesSayHowElementsAreStored) {
  EXPECT_EQ(to_string(DType{DLS_FLOAT4_E2M1FN | DLS_PADDED, 4, 1}), "float4_e2m1fn");
  EXPECT_EQ(to_string(DType{DLS_FLOAT4_E2M1FN, 4, 1}), "float4_e2m1fn_packed");
  EXPECT_EQ(to_string(DType{DLS_FLOAT4_E2M1FN, 4, 2}), "float4_e2m1fn_x2");
}

TEST(DType, MisspeltNamesAreRefused) {
  for (const char* name : {"", "float", "float33", "float032", "int8_packed", "bool_x0", "int-8"}) {
    EXPECT_FALSE(parse_dtype(name)) << name;
  }
}

TEST(Device, NamesParseBack) {
  for (const char* name : {"cpu", "cuda:0", "cuda_managed:3", "metal:1"}) {
    EXPECT_EQ(to_string(parse_device(name).value_or(Device{})), name);
  }
  for (const char* name : {"", ":0", "cuda:", "cuda:-1", "cuda:1x", "gpu"}) {
    EXPECT_FALSE(parse_device(name)) << name;
  }
}

}  // namespace
}  // namespace dlspan

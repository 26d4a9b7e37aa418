#include "core/tensor/validate.hpp"

#include <gtest/gtest.h>

#include <dlspan/error.hpp>

namespace dlspan {
namespace {

void validate_bytes(std::uintptr_t address, std::int64_t extent, std::int64_t stride) {
  void* data = reinterpret_cast<void*>(address);
  validate({{data, cpu, 1, dtype_of<std::uint8_t>, &extent, &stride, 0}, false});
}

TEST(Validate, NoElementLiesInTheFirstPage) {
  EXPECT_NO_THROW(validate_bytes(8192, 2, -4096));
  EXPECT_THROW(validate_bytes(8192, 2, -4097), Error);
  EXPECT_THROW(validate_bytes(8192, 2, -8193), Error);
}

TEST(Validate, TheElementsSpanLessThan2ToThe62Bytes) {
  EXPECT_NO_THROW(validate_bytes(8192, 2, (std::int64_t{1} << 62) - 1));
  EXPECT_THROW(validate_bytes(8192, 2, std::int64_t{1} << 62), Error);
}

}  // namespace
}  // namespace dlspan

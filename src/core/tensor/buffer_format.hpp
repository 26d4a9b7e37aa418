// Element types as the buffer protocol and the array interfaces spell them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/tensor/dtype.hpp"

namespace dlspan {

/// Reads a struct-module format such as "<f". Throws a BufferError for what DLPack cannot describe.
DType parse_buffer_format(std::string_view format, std::int64_t item_bytes);

/// Whether the format, or any field of it, is a Python object.
bool holds_objects(std::string_view format);

/// The format of a dtype, or null if it has none.
const char* buffer_format(DType dtype);

/// Reads an array interface's "typestr", such as "<f4", with the same refusals.
DType parse_typestr(std::string_view text);

/// The typestr of a dtype, or "" if it has none.
std::string typestr(DType dtype);

/// The refusal of an array in the other byte order.
[[noreturn]] void fail_byte_order();

}  // namespace dlspan

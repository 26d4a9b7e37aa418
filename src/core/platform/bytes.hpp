// Reading another library's private structs.
#pragma once

#include <cstddef>
#include <cstring>

namespace dlspan {

/// The field that lies `offset` bytes into an object.
template <class T>
T load(const void* object, std::ptrdiff_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const std::byte*>(object) + offset,
              sizeof(T));
  return value;
}

}  // namespace dlspan

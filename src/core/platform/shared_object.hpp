// Loading a shared library so that nothing done to its file afterwards can reach it.
#pragma once

#include <string>

namespace dlspan {

/// A file's contents as they were at one moment, loaded for good. The dynamic loader still knows it
/// by its path, so $ORIGIN, debuggers and another dlopen of the file work as usual.
class SharedObject {
 public:
  /// One file with the same contents gives the same object again. `path` is absolute. Throws a load
  /// error. Only one thread at a time may call it. `contents`, unless null, gets the file's bytes.
  static SharedObject load(const std::string& path, std::string* contents);

  /// Null if there is none.
  [[nodiscard]] void* symbol(const char* name) const;

 private:
  explicit SharedObject(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace dlspan

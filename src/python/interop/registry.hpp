// Which reader a Python type gets.
#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <tuple>

#include "python/interop/reader.hpp"

namespace dlspan::python {

/// Keyed on a type's version tag, which CPython replaces when the type or a base changes and never
/// uses twice. So an entry cannot go stale, and holds no reference.
struct CachedReader {
  unsigned version;
  const Reader* reader;
};

#ifdef Py_GIL_DISABLED
inline thread_local std::array<CachedReader, 256> reader_cache;
#else
inline std::array<CachedReader, 256> reader_cache;
#endif

/// Null if the type has not been seen lately.
inline const Reader* cached_reader(PyTypeObject* type) {
  const unsigned version = type->tp_version_tag;
  const CachedReader& entry = reader_cache[version % reader_cache.size()];
  return entry.version == version ? entry.reader : nullptr;
}

/// Decides afresh, which may run Python code, and caches the answer.
const Reader& choose_reader(PyTypeObject* type);

inline const Reader& reader_for(PyTypeObject* type) {
  const Reader* reader = cached_reader(type);
  return reader != nullptr ? *reader : choose_reader(type);
}

// One of these for each file in this folder. Each returns null for a type that is not its own.
const Reader* view_reader(PyTypeObject* type);
const Reader* numpy_reader(PyTypeObject* type);
const Reader* torch_reader(PyTypeObject* type);
const Reader* cupy_reader(PyTypeObject* type);
const Reader* jax_reader(PyTypeObject* type);
const Reader* pyarrow_reader(PyTypeObject* type);
const Reader* table_reader(PyTypeObject* type);
const Reader* dlpack_reader(PyTypeObject* type);
const Reader* capsule_reader(PyTypeObject* type);
const Reader* buffer_reader(PyTypeObject* type);

/// For any other type: it looks for a protocol on each instance.
const Reader& instance_reader();

/// False under DLSPAN_NATIVE_READERS=0.
bool native_readers_enabled();

/// Whether `type` is a subclass of `module.name`. It imports nothing.
bool is_subclass(PyTypeObject* type, const char* module, const char* name);

/// Whether `type` has another `name` than its base does.
bool overrides(PyTypeObject* type, PyObject* base, const char* name);

/// The one `T` for these constructor arguments. It is never destroyed.
template <class T, class... Key>
const T& interned(Key... key) {
  struct Entry {
    explicit Entry(Key... parts) : key(parts...), value(parts...) {}
    std::tuple<Key...> key;
    T value;
  };
  static std::mutex mutex;
  static auto& entries = *new std::deque<Entry>;
  const std::scoped_lock lock(mutex);
  for (const Entry& entry : entries) {
    if (entry.key == std::tuple(key...)) return entry.value;
  }
  return entries.emplace_back(key...).value;
}

void add_readers(PyObject* module);

}  // namespace dlspan::python

#include "core/signature/library.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "core/platform/float_state.hpp"
#include "core/platform/shared_object.hpp"

namespace dlspan {
namespace {

/// DLSPAN_EXPORT(ns::scale<float>, ...) exports "scale".
std::string name_of(const DlsExport& entry) {
  std::string_view name = entry.name;
  name = name.substr(0, name.find('<'));
  return std::string(name.substr(name.find_last_of(":&( ") + 1));
}

const DlsLibrary& open_table(const std::string& path, std::string* contents) {
  // A library that was linked with -ffast-math, or needs one that was, has a constructor that
  // makes the thread flush subnormals.
  const FloatStateGuard float_state;
  const auto entry_point = reinterpret_cast<const DlsLibrary* (*)()>(
      SharedObject::load(path, contents).symbol("dlspan_library"));
  const DlsLibrary* table = entry_point != nullptr ? entry_point() : nullptr;
  if (table == nullptr) {
    fail(DLS_LOAD_ERROR, path, " is not a kernel library: it does not export dlspan_library");
  }
  return *table;
}

struct Registry {
  std::mutex mutex;
  std::map<const DlsLibrary*, Library> libraries;
};

}  // namespace

const Library& Library::load(const std::filesystem::path& path, std::string* contents) {
  static Registry& registry = *new Registry;  // Other threads may be in a kernel at exit.
  const std::scoped_lock lock(registry.mutex);
  const DlsLibrary& table =
      open_table(std::filesystem::absolute(path).lexically_normal(), contents);
  return registry.libraries.try_emplace(&table, table).first->second;
}

Library::Library(const DlsLibrary& table) {
  const std::vector<const DlsExport*> exports = checked_exports(table);
  std::map<std::string, std::vector<const DlsExport*>> sets;
  for (const DlsExport* entry : exports) sets[name_of(*entry)].push_back(entry);
  for (const DlsExport* entry : exports) {
    const auto& set = sets[name_of(*entry)];
    if (set.front() == entry) kernels_.emplace_back(name_of(*entry), set);
  }
}

const Kernel* Library::find(std::string_view name) const {
  const auto found = std::ranges::find(kernels_, name, &Kernel::name);
  return found != kernels_.end() ? &*found : nullptr;
}

}  // namespace dlspan

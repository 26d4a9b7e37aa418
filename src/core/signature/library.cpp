#include "core/signature/library.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <dlspan/error.hpp>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

namespace dlspan {
namespace {

/// DLSPAN_EXPORT(ns::scale<float>, ...) exports "scale".
std::string name_of(const DlsExport& entry) {
  std::string_view name = entry.name;
  name = name.substr(0, name.find('<'));
  return std::string(name.substr(name.find_last_of(":&( ") + 1));
}

// The dynamic loader dies of SIGBUS on a file that is cut short.
void check_elf(const std::string& path, std::uint64_t file_bytes) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& into) {
    return bool(file.read(reinterpret_cast<char*>(&into), sizeof into));
  };
  Elf64_Ehdr header{};
  if (!read(header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    fail(DLS_LOAD_ERROR, path, " is not a kernel library: it is no readable 64-bit shared library");
  }
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  for (int i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!read(segment) || segment.p_filesz > file_bytes ||
        segment.p_offset > file_bytes - segment.p_filesz) {
      fail(DLS_LOAD_ERROR, path, " is not a kernel library: the file is truncated");
    }
  }
}

const DlsLibrary& open(const std::string& path, const std::string& spelling) {
  void* handle = dlopen(spelling.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle == nullptr) fail(DLS_LOAD_ERROR, "cannot load ", path, ": ", dlerror());
  const auto entry_point =
      reinterpret_cast<const DlsLibrary* (*)()>(dlsym(handle, "dlspan_library"));
  const DlsLibrary* table = entry_point != nullptr ? entry_point() : nullptr;
  if (table == nullptr) {
    fail(DLS_LOAD_ERROR, path, " is not a kernel library: it does not export dlspan_library");
  }
  if (table->abi_version > DLS_ABI_VERSION) {
    fail(DLS_LOAD_ERROR, path, " has ABI version ", table->abi_version, ", but this dlspan knows ",
         int{DLS_ABI_VERSION}, " at most; upgrade dlspan");
  }
  return *table;
}

struct Loaded {
  std::tuple<off_t, time_t, long> contents;  // size and time of change
  const DlsLibrary* table = nullptr;
  std::unique_ptr<Library> library;
};

struct Registry {
  std::mutex mutex;
  std::map<std::pair<dev_t, ino_t>, Loaded> files;
  std::map<std::string, std::size_t> times_opened;
};

}  // namespace

const Library& Library::load(const std::filesystem::path& path) {
  static Registry& registry = *new Registry;  // Other threads may be in a kernel at exit.
  const std::string absolute = std::filesystem::absolute(path).lexically_normal();
  struct stat status{};
  if (stat(absolute.c_str(), &status) != 0) {
    fail(DLS_LOAD_ERROR, "cannot load ", absolute, ": ", std::strerror(errno));
  }
  if (!S_ISREG(status.st_mode)) {
    fail(DLS_LOAD_ERROR, absolute, " is not a kernel library, or a file");
  }
  const std::tuple contents{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};

  const std::scoped_lock lock(registry.mutex);
  Loaded& loaded = registry.files[{status.st_dev, status.st_ino}];
  if (loaded.table == nullptr) {
    check_elf(absolute, status.st_size);
    // dlopen answers a name that it has seen with the old library, even if the file is new.
    const std::string slashes(registry.times_opened[absolute]++, '/');
    loaded = {contents, &open(absolute, slashes + absolute), nullptr};
  } else if (loaded.contents != contents) {
    fail(DLS_LOAD_ERROR, absolute,
         " was overwritten while loaded; replace the file instead, or "
         "start a new process");
  }
  if (!loaded.library) loaded.library = std::make_unique<Library>(*loaded.table);
  return *loaded.library;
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

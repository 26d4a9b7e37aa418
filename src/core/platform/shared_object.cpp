#include "core/platform/shared_object.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlspan/error.hpp>
#include <map>
#include <memory>

#include "core/platform/descriptor.hpp"
#include "core/platform/elf.hpp"
#include "core/platform/library_file.hpp"

namespace dlspan {
namespace {

constexpr int load_attempts = 5;

using Handle = std::unique_ptr<void, decltype([](void* handle) { dlclose(handle); })>;

/// What one inode has held, by the hash of the contents.
using Versions = std::map<std::size_t, void*>;

std::map<LibraryFile::Inode, Versions>& loaded_files() {
  static auto& files = *new std::map<LibraryFile::Inode, Versions>;  // Threads may load at exit.
  return files;
}

/// The loader answers a name that it has seen with the old library, even if the file is new. So a
/// name that is taken gets a count in front, in binary digits that mean nothing in a path.
std::string unused_spelling(const std::string& path) {
  static std::uint64_t count = 0;
  if (!Handle(dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD))) return path;
  std::string digits;
  for (auto rest = ++count; rest != 0; rest /= 2) digits += rest % 2 == 0 ? "/." : "//";
  return digits + path;
}

/// Whether the loader would put something else in place of a part of this name.
bool has_loader_variable(std::string_view name) {
  for (const char* variable : {"ORIGIN", "LIB", "PLATFORM"}) {
    for (const char* opening : {"$", "${"}) {
      if (name.find(concat(opening, variable)) != std::string_view::npos) return true;
    }
  }
  return false;
}

/// The path's folder as the loader can take it, with the last slash.
std::string folder_for_loader(const std::string& path) {
  std::string folder = path.substr(0, path.rfind('/') + 1);
  if (!has_loader_variable(folder)) return folder;
  Descriptor opened(open(folder.c_str(), O_PATH | O_CLOEXEC));
  if (!opened) fail(DLS_LOAD_ERROR, "cannot load ", path, ": ", std::strerror(errno));
  folder = opened.path() + '/';
  opened.release();  // It is the library's $ORIGIN.
  return folder;
}

std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// Loads a library, and takes it off its file before any of its code runs. Any later, a thread that
/// a constructor had started could write to a page while it was being copied. Null on any failure.
Handle launch_detached(const LibraryFile& file, const std::string& name) {
  static const LibraryFile* pending_file = nullptr;
  static const std::string* pending_name = nullptr;
  pending_file = &file;
  pending_name = &name;
  const auto hook = [] {
    if (!pending_file->is_current()) return;
    pending_file->pin();
    elf::detach_from_file(*pending_name);
  };
  const Descriptor launcher(memfd_create("dlspan", MFD_CLOEXEC));
  if (!launcher || !launcher.write_all(elf::launcher(file.contents(), name, hook))) return nullptr;
  return Handle(dlopen(unused_spelling(launcher.path()).c_str(), RTLD_NOW | RTLD_LOCAL));
}

bool detaches() {
  const char* setting = std::getenv("DLSPAN_DETACH_LIBRARIES");
  return setting == nullptr || std::string_view(setting) != "0";
}

void* open_in_place(const LibraryFile& file, const std::string& shown_path) {
  const std::string name = unused_spelling(folder_for_loader(file.path()) + file_name(file.path()));
  const Handle launcher = detaches() ? launch_detached(file, name) : nullptr;
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle == nullptr) {
    const std::string reason = dlerror();
    fail(DLS_LOAD_ERROR, "cannot load ", shown_path, ": ", reason,
         file.is_on_noexec_mount() ? "; its file system is mounted noexec" : "");
  }
  return handle;
}

/// For a file that the loader cannot take as it is. The copy is beside it, for the sake of $ORIGIN.
void* open_copy(const LibraryFile& file, const char* obstacle) {
  std::string path = file.path().substr(0, file.path().rfind('/')) + "/.dlspan-XXXXXX";
  const auto remove = [](const char* made) { unlink(made); };
  std::unique_ptr<const char, decltype(remove)> removal;
  {
    const Descriptor copy(mkostemp(path.data(), O_CLOEXEC));
    if (copy) removal.reset(path.c_str());
    if (!copy || !copy.write_all(file.contents())) {
      fail(DLS_LOAD_ERROR, file.path(), obstacle,
           ", so loading it takes a copy in its folder: ", std::strerror(errno),
           "; copy it to another path, and load that");
    }
  }
  return open_in_place(LibraryFile(path), file.path());
}

/// Null if the file changed meanwhile, which leaves it unknown what was loaded.
void* try_load(const LibraryFile& file) {
  const std::string& path = file.path();
  const std::size_t hash = std::hash<std::string>()(file.contents());
  const auto known = loaded_files().find(file.inode());
  if (known != loaded_files().end() && known->second.contains(hash)) return known->second[hash];

  const char* obstacle = nullptr;
  if (known != loaded_files().end()) obstacle = " was overwritten while loaded";
  if (has_loader_variable(file_name(path)))
    obstacle = " has a $ variable of the loader in its name";
  void* handle = obstacle != nullptr ? open_copy(file, obstacle) : open_in_place(file, path);
  file.pin();
  Versions& versions = loaded_files()[file.inode()];
  return file.is_current() ? versions[hash] = handle : nullptr;
}

}  // namespace

SharedObject SharedObject::load(const std::string& path, std::string* contents) {
  for (int attempt = 0; attempt < load_attempts; ++attempt) {
    const LibraryFile file(path);
    void* handle = try_load(file);
    if (handle == nullptr) continue;
    if (contents != nullptr) *contents = file.contents();
    return SharedObject(handle);
  }
  fail(DLS_LOAD_ERROR, "cannot load ", path, ": the file keeps changing");
}

void* SharedObject::symbol(const char* name) const { return dlsym(handle_, name); }

}  // namespace dlspan

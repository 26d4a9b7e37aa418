#include "core/platform/library_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <dlspan/error.hpp>
#include <tuple>

#include "core/platform/elf.hpp"

namespace dlspan {
namespace {

/// A writer gets this long to finish. It may also just be keeping a finished file open.
constexpr int writer_milliseconds = 50;

[[noreturn]] void fail_to_read(const std::string& path) {
  fail(DLS_LOAD_ERROR, "cannot load ", path, ": ", std::strerror(errno));
}

int open_regular_file(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail(DLS_LOAD_ERROR, path, " is not a kernel library, or a file");
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail_to_read(path);
  return file;
}

auto version(const struct stat& file) {
  return std::tuple(file.st_dev, file.st_ino, file.st_size, file.st_mtim.tv_sec,
                    file.st_mtim.tv_nsec);
}

}  // namespace

LibraryFile::Lease::Lease(int file) : file_(file) {
  // A waiting writer signals the lease's owner, and the default signal would end the process.
  if (fcntl(file, F_SETSIG, SIGURG) != 0) return;
  for (int waited = 0; waited < writer_milliseconds; ++waited) {
    if (fcntl(file, F_SETLEASE, F_RDLCK) == 0 || errno != EAGAIN) break;
    usleep(1000);
  }
  fcntl(file, F_SETOWN, 0);
}

// Closing the file would not end it, since the pin keeps the file open.
LibraryFile::Lease::~Lease() { fcntl(file_, F_SETLEASE, F_UNLCK); }

LibraryFile::LibraryFile(std::string path)
    : path_(std::move(path)), file_(open_regular_file(path_)), lease_(file_.number()) {
  if (fstat(file_.number(), &status_) != 0) fail_to_read(path_);
  contents_.reserve(status_.st_size);
  if (!file_.read_all(contents_)) fail_to_read(path_);
  if (const char* defect = elf::defect(contents_)) {
    fail(DLS_LOAD_ERROR, path_, " is not a kernel library: ", defect);
  }
}

bool LibraryFile::is_current() const noexcept {
  struct stat now{};
  return stat(path_.c_str(), &now) == 0 && version(now) == version(status_);
}

bool LibraryFile::is_on_noexec_mount() const {
  struct statvfs mount{};
  return fstatvfs(file_.number(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0;
}

void LibraryFile::pin() const noexcept {
  pinned_ = pinned_ || mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file_.number(), 0) != MAP_FAILED;
}

}  // namespace dlspan

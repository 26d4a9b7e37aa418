// A shared library's file, from when it is read until it is loaded.
#pragma once

#include <sys/stat.h>

#include <string>
#include <utility>

#include "core/platform/descriptor.hpp"

namespace dlspan {

/// While it exists, writers of the file wait, if the system lets this process hold them back.
class LibraryFile {
 public:
  using Inode = std::pair<dev_t, ino_t>;

  /// Throws a load error unless the file is a whole shared library.
  explicit LibraryFile(std::string path);
  LibraryFile(const LibraryFile&) = delete;
  LibraryFile& operator=(const LibraryFile&) = delete;
  ~LibraryFile() = default;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::string& contents() const { return contents_; }
  [[nodiscard]] Inode inode() const { return {status_.st_dev, status_.st_ino}; }

  /// Whether the path still leads to what was read.
  [[nodiscard]] bool is_current() const noexcept;

  [[nodiscard]] bool is_on_noexec_mount() const;

  /// Keeps any later file from getting this inode's number, by which the loader knows a library.
  void pin() const noexcept;

 private:
  class Lease {
   public:
    explicit Lease(int file);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

   private:
    int file_;
  };

  std::string path_;
  Descriptor file_;
  Lease lease_;
  struct stat status_{};
  std::string contents_;
  mutable bool pinned_ = false;
};

}  // namespace dlspan

#include "core/platform/elf.hpp"

#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace dlspan::elf {
namespace {

template <class Record>
bool read(std::string_view contents, std::uint64_t offset, Record& record) {
  if (offset > contents.size() || sizeof record > contents.size() - offset) return false;
  std::memcpy(&record, contents.data() + offset, sizeof record);
  return true;
}

std::uintptr_t page_below(std::uintptr_t address) { return address - address % getpagesize(); }
std::uintptr_t page_above(std::uintptr_t address) {
  return page_below(address + getpagesize() - 1);
}

void detach_segment(std::uintptr_t address, const Elf64_Phdr& segment) {
  void* const start = reinterpret_cast<void*>(page_below(address));
  const std::size_t bytes = page_above(address + segment.p_filesz) - page_below(address);
  void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  std::memcpy(copy, start, bytes);
  const int access = PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                     ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  if (mprotect(copy, bytes, access) != 0 ||
      mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
    munmap(copy, bytes);
  }
}

void detach_segments(std::uintptr_t base, std::span<const Elf64_Phdr> segments) {
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && segment.p_filesz > 0 && (segment.p_flags & PF_R) != 0) {
      detach_segment(base + segment.p_vaddr, segment);
    }
  }
  // The loader had made this part read-only after relocating it.
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_GNU_RELRO) continue;
    const std::uintptr_t start = page_below(base + segment.p_vaddr);
    const std::uintptr_t end = page_below(base + segment.p_vaddr + segment.p_memsz);
    mprotect(reinterpret_cast<void*>(start), end - start, PROT_READ);
  }
}

/// A launcher's file, up to its strings.
struct Launcher {
  Elf64_Ehdr header;
  Elf64_Phdr segments[3];
  Elf64_Dyn dynamic[10];
  Elf64_Sym null_symbol;
  Elf64_Word hash_table[4];
  void (*constructor)();
};

}  // namespace

const char* defect(std::string_view contents) {
  Elf64_Ehdr header{};
  if (!read(contents, 0, header) || !contents.starts_with(ELFMAG) ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    return "it is no readable 64-bit shared library";
  }
  const auto holds = [&](std::uint64_t offset, std::uint64_t bytes) {
    return bytes <= contents.size() && offset <= contents.size() - bytes;
  };
  // The table of sections comes last, so it tells a file that is still being written.
  bool is_whole = holds(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (std::size_t i = 0; is_whole && i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    is_whole = read(contents, header.e_phoff + i * sizeof segment, segment) &&
               holds(segment.p_offset, segment.p_filesz);
  }
  return is_whole ? nullptr : "the file is truncated";
}

std::string launcher(std::string_view model, const std::string& needed, void (*hook)()) {
  const std::string strings = '\0' + needed + '\0';
  const std::uint64_t bytes = sizeof(Launcher) + strings.size();
  const std::uint64_t page = getpagesize();
  constexpr std::uint64_t dynamic = offsetof(Launcher, dynamic);
  constexpr std::uint64_t dynamic_bytes = sizeof(Launcher::dynamic);
  Launcher file{
      .header = {},
      .segments = {{PT_LOAD, PF_R | PF_W, 0, 0, 0, bytes, bytes, page},
                   {PT_DYNAMIC, PF_R | PF_W, dynamic, dynamic, 0, dynamic_bytes, dynamic_bytes, 8},
                   // Without it, the loader would make every stack executable.
                   {PT_GNU_STACK, PF_R | PF_W, 0, 0, 0, 0, 0, 16}},
      .dynamic = {{DT_NEEDED, {1}},
                  {DT_FLAGS_1, {DF_1_INITFIRST}},
                  {DT_INIT_ARRAY, {offsetof(Launcher, constructor)}},
                  {DT_INIT_ARRAYSZ, {sizeof hook}},
                  {DT_HASH, {offsetof(Launcher, hash_table)}},
                  {DT_SYMTAB, {offsetof(Launcher, null_symbol)}},
                  {DT_SYMENT, {sizeof(Elf64_Sym)}},
                  {DT_STRTAB, {sizeof(Launcher)}},
                  {DT_STRSZ, {strings.size()}},
                  {DT_NULL, {0}}},
      .null_symbol = {},
      .hash_table = {1, 1, 0, 0},
      .constructor = hook};
  Elf64_Ehdr& header = file.header;
  read(model, 0, header);
  header.e_phoff = offsetof(Launcher, segments);
  header.e_phnum = std::size(file.segments);
  header.e_entry = header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
  return std::string(reinterpret_cast<const char*>(&file), sizeof file) + strings;
}

void detach_from_file(const std::string& name) noexcept {
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* wanted) {
    if (*static_cast<const std::string*>(wanted) != library->dlpi_name) return 0;
    detach_segments(library->dlpi_addr, {library->dlpi_phdr, library->dlpi_phnum});
    return 1;
  };
  dl_iterate_phdr(visit, const_cast<std::string*>(&name));
}

}  // namespace dlspan::elf

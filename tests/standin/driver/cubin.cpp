// What a cubin tells about its kernels: their names, parameters and shared memory.
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "modules.hpp"

namespace standin {
namespace {

template <class T>
T load(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

/// A kernel's ".nv.info" section is a list of records, of which each parameter has one.
std::vector<std::size_t> parameter_sizes(std::span<const char> section) {
  struct Record {
    std::uint8_t format;
    std::uint8_t attribute;
    std::uint16_t length;
  };
  struct Parameter {
    std::uint32_t index;
    std::uint16_t ordinal;
    std::uint16_t offset;
    std::uint32_t flags;
  };
  constexpr int format_with_length = 4;
  constexpr int small_parameter = 0x17;
  constexpr int large_parameter = 0x45;

  std::vector<std::size_t> sizes;
  for (std::size_t at = 0; at < section.size();) {
    const auto record = load<Record>(&section[at]);
    at += sizeof record;
    if (record.format != format_with_length) continue;
    if (record.attribute == small_parameter || record.attribute == large_parameter) {
      const auto parameter = load<Parameter>(&section[at]);
      if (parameter.ordinal >= sizes.size()) sizes.resize(parameter.ordinal + 1);
      sizes[parameter.ordinal] =
          record.attribute == small_parameter ? parameter.flags >> 18 : parameter.flags & 0xFFFF;
    }
    at += record.length;
  }
  return sizes;
}

}  // namespace

std::vector<Kernel> read_cubin(const void* image) {
  const auto* const start = static_cast<const char*>(image);
  require(std::strncmp(start, ELFMAG, SELFMAG) == 0, CUDA_ERROR_INVALID_IMAGE);
  const auto header = load<Elf64_Ehdr>(start);
  const auto section_at = [&](std::size_t index) {
    return load<Elf64_Shdr>(start + header.e_shoff + index * header.e_shentsize);
  };
  // Calls `visit` with the rest of the name of each section whose name has this prefix.
  const auto for_each_section = [&](std::string_view prefix, const auto& visit) {
    for (std::size_t i = 0; i < header.e_shnum; ++i) {
      const Elf64_Shdr section = section_at(i);
      const std::string_view name =
          start + section_at(header.e_shstrndx).sh_offset + section.sh_name;
      if (name.starts_with(prefix)) visit(std::string(name.substr(prefix.size())), section);
    }
  };

  std::vector<Kernel> kernels;
  for_each_section(".nv.info.", [&](const std::string& name, const Elf64_Shdr& section) {
    kernels.push_back({name, parameter_sizes({start + section.sh_offset, section.sh_size})});
  });
  for_each_section(".nv.shared.", [&](const std::string& name, const Elf64_Shdr& section) {
    for (Kernel& kernel : kernels) {
      // From sm_90 on, the section starts with what the system keeps for itself.
      const int bytes = std::max(static_cast<int>(section.sh_size) - 1024, 0);
      if (kernel.name == name) kernel.static_shared_bytes = bytes;
    }
  });
  return kernels;
}

}  // namespace standin

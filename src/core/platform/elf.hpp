// What dlspan knows of ELF.
#pragma once

#include <string>
#include <string_view>

namespace dlspan::elf {

/// Why the dynamic loader may not be shown this file, or null. One that is cut short kills it.
const char* defect(std::string_view contents);

/// A library with no code, for the machine of `model`, that needs the library `needed`. Loading it
/// runs `hook` once all libraries are mapped and relocated, and before any of their constructors.
std::string launcher(std::string_view model, const std::string& needed, void (*hook)());

/// Moves the library that was loaded as `name` from its file's pages to memory of its own, at the
/// same addresses. No thread may be writing to it. Where the system forbids this, it stays put.
void detach_from_file(const std::string& name) noexcept;

}  // namespace dlspan::elf

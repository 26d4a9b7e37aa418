// Functions of libraries that someone else has loaded.
#pragma once

#include <dlfcn.h>

namespace dlspan {

/// Null unless the library is in the process and has the function. It then stays loaded.
template <class Function>
Function* find_loaded_function(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
}

/// Null unless a library in the global scope has the function.
template <class Function>
Function* find_global_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace dlspan

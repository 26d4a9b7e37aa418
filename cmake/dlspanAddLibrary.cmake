# dlspan_add_library(<name> <source>...)
#
# Adds the target <name>, which builds the kernel library lib<name>.so from C++ and CUDA sources.
# It is a macro because CMake cannot enable a language inside a function.
macro(dlspan_add_library name)
  if("${ARGN};" MATCHES "\\.cu;" AND NOT CMAKE_CUDA_COMPILER_LOADED)
    enable_language(CUDA)
  endif()
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE dlspan::headers)
  # A missing symbol then fails the build instead of the load.
  target_link_options(${name} PRIVATE LINKER:-z,defs)
  set_target_properties(${name} PROPERTIES
    CUDA_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)
  if(CMAKE_CUDA_COMPILER_LOADED)
    target_compile_features(${name} PRIVATE cuda_std_20)
  endif()
endmacro()

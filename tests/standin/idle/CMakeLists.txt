# It is preloaded: its soname makes it the driver, and its symbols come before the real runtime's.
add_library(cuda_idle MODULE
  driver.cpp kernels.cpp memory.cpp unsupported.cpp ../runtime/common.cpp ../runtime/names.cpp)
set_target_properties(cuda_idle PROPERTIES PREFIX "")
target_link_libraries(cuda_idle PRIVATE cuda_headers ${CMAKE_DL_LIBS})
target_compile_options(cuda_idle PRIVATE -O2 -ftls-model=initial-exec)
target_link_options(cuda_idle PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic)

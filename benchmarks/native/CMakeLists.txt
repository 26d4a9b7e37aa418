# Each source FOLDER/NAME is the library FOLDER_NAME.so, built the way that its folder's peer asks.
# A folder whose peer is not installed is left out, as are the sources named gpu without nvcc.
cmake_minimum_required(VERSION 3.25.2)
project(dlspan_benchmarks LANGUAGES C CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_C_STANDARD 17)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

# Sets PACKAGE_ROOT to a Python package's folder without paying for its import.
set(folders c cython dlspan)
foreach(package jaxlib nanobind pybind11 torch tvm_ffi)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE ${package}_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(${package}_ROOT)
    list(APPEND folders ${package})
  endif()
  if(${package}_ROOT AND NOT package MATCHES "jaxlib|torch")
    find_package(${package} CONFIG REQUIRED)
  endif()
endforeach()

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  set(CMAKE_CUDA_RUNTIME_LIBRARY None) # All contenders share one, which is PyTorch's.
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  add_library(kernels OBJECT kernels.cu)
  set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(kernels PRIVATE -no-compress) # The stand-in driver reads the PTX.
  target_link_libraries(kernels PUBLIC CUDA::cudart)
endif()

add_library(dlspan_headers INTERFACE)
target_include_directories(dlspan_headers INTERFACE ${PROJECT_SOURCE_DIR}/../../include)

# PyTorch's own CMake package demands a CUDA toolkit when its wheel was built with one.
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${torch_ROOT}/include)
target_link_directories(libtorch INTERFACE ${torch_ROOT}/lib)
target_link_libraries(libtorch INTERFACE c10 torch_cpu torch_python)

function(add_c name source)
  Python_add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE dlspan_headers Python::NumPy)
endfunction()

function(add_cython name source)
  add_custom_command(OUTPUT ${name}.c DEPENDS ${source}
    COMMAND Python::Interpreter -m cython --module-name ${name} -o ${name}.c
            ${PROJECT_SOURCE_DIR}/${source})
  Python_add_library(${name} MODULE ${PROJECT_BINARY_DIR}/${name}.c)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE Python::NumPy)
endfunction()

function(add_dlspan name source)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE dlspan_headers)
  target_compile_options(${name} PRIVATE -fno-math-errno -fno-trapping-math) # dlspan's defaults
endfunction()

function(add_jaxlib name source)
  add_library(${name} MODULE ${source})
  target_include_directories(${name} SYSTEM PRIVATE ${jaxlib_ROOT}/include) # jax.ffi.include_dir()
endfunction()

function(add_nanobind name source)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS ${source})
  target_link_libraries(${name} PRIVATE dlspan_headers)
endfunction()

function(add_pybind11 name source)
  pybind11_add_module(${name} NO_EXTRAS ${source})
  target_link_libraries(${name} PRIVATE dlspan_headers)
endfunction()

function(add_torch name source)
  Python_add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE libtorch $<$<STREQUAL:${name},torch_gpu>:c10_cuda>)
endfunction()

function(add_tvm_ffi name source)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE tvm_ffi::header tvm_ffi::shared)
  target_compile_options(${name} PRIVATE -Wno-unused-parameter) # its export macro has one
endfunction()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} */*.c */*.cpp */*.cu */*.pyx)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET source STEM stem)
  if(NOT folder IN_LIST folders OR (stem STREQUAL gpu AND NOT TARGET kernels))
    continue()
  endif()
  cmake_language(CALL add_${folder} ${folder}_${stem} ${source})
  set_target_properties(${folder}_${stem} PROPERTIES PREFIX "" SUFFIX .so)
  if(stem STREQUAL gpu)
    target_link_libraries(${folder}_gpu PRIVATE kernels)
  endif()
endforeach()

target_link_libraries(dlspan_standalone PRIVATE ${DLSPAN_CORE}) # the installed libdlspan_core.a
target_link_libraries(dlspan_sweep_caller PRIVATE ${DLSPAN_CORE})
target_link_libraries(c_torch PRIVATE libtorch)
target_link_libraries(c_cuda PRIVATE libtorch torch_cuda)
# Where a loop happens to start moves its time by more than the difference being measured.
target_compile_options(dlspan_loops PRIVATE -falign-loops=64)

# The host costs of CUDA are timed on the tests' idle driver, which needs nvidia-cuda-cccl.
if(EXISTS ${Python_SITEARCH}/nvidia/cu13/include/cccl)
  add_subdirectory(../../tests/standin standin EXCLUDE_FROM_ALL)
  set_target_properties(cuda_idle PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

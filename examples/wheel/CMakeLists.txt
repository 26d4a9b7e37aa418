cmake_minimum_required(VERSION 3.25)
project(smoothing LANGUAGES CXX)

find_package(dlspan REQUIRED)
dlspan_add_library(kernels src/average.cpp src/peaks.cpp)
install(TARGETS kernels DESTINATION smoothing)

find_package(Python REQUIRED COMPONENTS Interpreter)
add_custom_command(TARGET kernels POST_BUILD VERBATIM
  COMMAND Python::Interpreter -m dlspan stubs $<TARGET_FILE:kernels> -o _kernels.pyi)
install(FILES ${PROJECT_BINARY_DIR}/_kernels.pyi DESTINATION smoothing)

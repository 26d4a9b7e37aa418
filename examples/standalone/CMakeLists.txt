cmake_minimum_required(VERSION 3.25)
project(standalone LANGUAGES CXX)

find_package(dlspan REQUIRED)

dlspan_add_library(kernels kernels.cpp)

add_executable(standalone main.cpp)
target_link_libraries(standalone PRIVATE dlspan::core)

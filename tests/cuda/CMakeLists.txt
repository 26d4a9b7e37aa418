# These files are slow to optimise and quick to run.
add_compile_options(-O0)

add_executable(cuda_tests copy_test.cpp launch_test.cpp memory_test.cpp stream_test.cpp)
target_link_libraries(cuda_tests PRIVATE dlspan_cuda cuda_standin GTest::gtest_main)
add_test(NAME cuda_on_standin COMMAND cuda_tests)

add_executable(cuda_driverless_tests driver_test.cpp mdspan_test.cpp)
target_link_libraries(cuda_driverless_tests PRIVATE dlspan_cuda cuda_headers GTest::gtest_main)
add_test(NAME cuda_without_driver COMMAND cuda_driverless_tests)

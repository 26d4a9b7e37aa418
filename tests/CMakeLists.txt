find_package(GTest REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS cpp/*_test.cpp)
add_executable(core_tests ${test_sources})
target_link_libraries(core_tests PRIVATE dlspan_core GTest::gtest_main)
add_test(NAME core COMMAND core_tests)
add_subdirectory(cuda)

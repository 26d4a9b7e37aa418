file(GLOB cuda_sources CONFIGURE_DEPENDS *.cpp)
add_library(dlspan_cuda STATIC ${cuda_sources})
target_link_libraries(dlspan_cuda PUBLIC dlspan_core)

# For CMAKE_PROJECT_dlspan_INCLUDE. A build spends much of its time on these headers.
function(precompile_headers)
  target_precompile_headers(dlspan_core PRIVATE
    <algorithm> <atomic> <deque> <dlspan/error.hpp> <filesystem> <memory> <mutex> <optional> <span>
    <vector>)
  target_precompile_headers(dlspan_cuda REUSE_FROM dlspan_core)
  if(TARGET _core)
    target_precompile_headers(_core PRIVATE
      <python/interop/registry.hpp> <python/cpython/function.hpp> <algorithm> <vector>)
  endif()
endfunction()
cmake_language(DEFER CALL precompile_headers)

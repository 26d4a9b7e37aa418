find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ../xla/*.cpp)
Python_add_library(_core MODULE WITH_SOABI ${sources})
target_include_directories(_core SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_definitions(_core PRIVATE DLSPAN_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE dlspan_cuda dlspan_core)
# See cpython/gil.cpp.
target_link_options(_core PRIVATE LINKER:--wrap=__gxx_personality_v0)
install(TARGETS _core DESTINATION dlspan)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/python/dlspan DESTINATION . PATTERN __pycache__ EXCLUDE)

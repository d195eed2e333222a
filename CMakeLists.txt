cmake_minimum_required(VERSION 3.25)
project(tensorstash VERSION 0.0.1 LANGUAGES CXX)

option(TENSORSTASH_TESTS "Build the C++ tests" OFF)
option(TENSORSTASH_PYTHON "Build the Python package" ${SKBUILD})

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Most code is not hot, and -O2 compiles it much sooner. Vector kernels ask for more.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
add_compile_definitions(TENSORSTASH_VERSION="${PROJECT_VERSION}")

find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
include(GNUInstallDirs)
include(cmake/dependencies.cmake)

add_subdirectory(codec)

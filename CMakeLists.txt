cmake_minimum_required(VERSION 3.25)
project(cuelight VERSION 0.2.0 LANGUAGES C CXX)  # Cap'n Proto's CMake config probes with C.

option(CUELIGHT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CUELIGHT_TOOLS "Build the cuelight command, which local workers need" ${PROJECT_IS_TOP_LEVEL})
option(CUELIGHT_INSTALL "Install the command, the libraries, their headers and the manual" ${PROJECT_IS_TOP_LEVEL})
option(CUELIGHT_CUDA "Build the CUDA module, if the toolkit and cuDNN are there" ${PROJECT_IS_TOP_LEVEL})
option(CUELIGHT_MANYLINUX "Build for the wheel that tools/manylinux gives its own copies of the libraries" OFF)
option(CUELIGHT_WERROR "Treat warnings as errors" OFF)
option(CUELIGHT_LARGE_UNITS "Compile each target as one unit, which suits linters and sanitizers" OFF)
set(CUELIGHT_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)

add_subdirectory(messages)
add_subdirectory(runtime)
add_subdirectory(devices)
add_subdirectory(dump)
add_subdirectory(actors)

if(CUELIGHT_TOOLS OR CUELIGHT_INSTALL)
  add_subdirectory(tools)
endif()
# A wheel has a layout of its own.
if(CUELIGHT_INSTALL AND NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(CUELIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

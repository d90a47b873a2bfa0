find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

# The GPU's kernels on the host. They are optimised in every build, as they compute whole models.
add_library(cuelight_arithmetic OBJECT simulated_gpu/arithmetic.cpp)
foreach(library devices runtime messages)
  target_include_directories(cuelight_arithmetic PUBLIC ${PROJECT_BINARY_DIR}/include/${library})
endforeach()
target_link_libraries(cuelight_arithmetic PRIVATE fmt::fmt tl::expected)
target_compile_options(cuelight_arithmetic PRIVATE -O3)
set_target_properties(cuelight_arithmetic PROPERTIES CXX_VISIBILITY_PRESET hidden)

# The device `simulated:N`.
add_library(cuelight_simulated MODULE simulated_gpu/simulated_gpu.cpp ${PROJECT_SOURCE_DIR}/messages/result.cpp
  ${PROJECT_SOURCE_DIR}/messages/escape.cpp)
target_link_libraries(cuelight_simulated PRIVATE cuelight_arithmetic fmt::fmt tl::expected)
set_target_properties(cuelight_simulated PROPERTIES CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
file(CREATE_LINK ../libcuelight_simulated.so ${CMAKE_CURRENT_BINARY_DIR}/libcuelight_simulated.so SYMBOLIC)

# The device `mocked:N`: the CUDA module's calls, with those that need a GPU answered on the host.
if(TARGET cuelight_cuda)
  find_package(CUDAToolkit REQUIRED QUIET)
  file(GLOB mock_sources CONFIGURE_DEPENDS mocked_cuda/*.cpp)
  add_library(cuelight_mocked MODULE ${mock_sources})
  cuelight_group_by_folder(cuelight_mocked ${mock_sources})
  target_include_directories(cuelight_mocked PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(cuelight_mocked PRIVATE cuelight_cuda_calls cuelight_arithmetic CUDA::cudart)
  target_link_options(cuelight_mocked PRIVATE LINKER:-z,defs)
  set_target_properties(cuelight_mocked PROPERTIES CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

function(cuelight_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${program_SOURCES})
  add_dependencies(${name} cuelight_simulated)
  cuelight_group_by_folder(${name} ${program_SOURCES})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  # Optimising GoogleTest's macros takes longer than the tests run.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(${name} PRIVATE ${program_LIBRARIES} GTest::gmock GTest::gtest_main rapidcheck)
  if(NOT name STREQUAL messages_tests)
    cuelight_use_precompiled_headers(${name})
  endif()
endfunction()

# One program for each library, from the folder of that name.
function(cuelight_library_tests library)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${library}/*.cpp)
  cuelight_test_program(${library}_tests SOURCES ${sources} LIBRARIES cuelight_${library} ${ARGN})
  # In two halves, so that the longest program does not leave a core idle.
  foreach(shard 0 1)
    add_test(NAME ${library}_${shard} COMMAND ${library}_tests --gtest_brief=1)
    set_tests_properties(${library}_${shard} PROPERTIES
      TIMEOUT 600 ENVIRONMENT "RC_PARAMS=seed=1;GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
  endforeach()
endfunction()

cuelight_library_tests(messages)
cuelight_library_tests(runtime cuelight_external::onnx_proto)
cuelight_library_tests(devices hwy::hwy)
cuelight_library_tests(dump nlohmann_json::nlohmann_json)
cuelight_library_tests(actors cuelight_devices cuelight_caf)

# The products' tests again, on copies of their kernels that take VNNI and BF16 from SIMDe.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512/dpbf16.h)
if(SIMDE_INCLUDE_DIR AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT CUELIGHT_LARGE_UNITS)
  set(kernels ${PROJECT_SOURCE_DIR}/devices/cpu/kernels)
  add_executable(emulated_dots emulated_dots/emulation.cpp devices/kernel_harness.cpp devices/dot_products_test.cpp
    devices/block_quantized_test.cpp
    ${kernels}/matrix/gemm.cpp ${kernels}/matrix/block_gemm_int8.cpp ${kernels}/quantized/integer_gemm.cpp
    ${kernels}/quantized/channel_taps.cpp)
  set_target_properties(emulated_dots PROPERTIES UNITY_BUILD OFF)
  target_include_directories(emulated_dots BEFORE PRIVATE emulated_dots ${CMAKE_CURRENT_SOURCE_DIR} ${SIMDE_INCLUDE_DIR})
  target_compile_options(emulated_dots PRIVATE -O1 -Wno-psabi)
  target_link_libraries(emulated_dots PRIVATE cuelight_devices hwy::hwy GTest::gmock GTest::gtest_main)
  add_test(NAME emulated_dots COMMAND emulated_dots --gtest_brief=1)
endif()

add_subdirectory(fuzz)

# For `tools/dev races`: only the files that have the threading tests, as the others take long to compile.
if(CUELIGHT_SANITIZE STREQUAL "thread")
  get_target_property(sources devices_tests SOURCES)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} suites REGEX "^TEST[_A-Z]*\\((Cores,|[A-Za-z]*Conformance)")
    if(suites)
      list(APPEND threading_sources ${source})
    endif()
  endforeach()
  cuelight_test_program(devices_races SOURCES ${threading_sources}
    LIBRARIES cuelight_devices hwy::hwy)
endif()

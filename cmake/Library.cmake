# Makes the current folder the library cuelight_<name>. Its headers are reached as "cuelight/<name>/...",
# through a link that only the targets which depend on it can see: including a later library does not compile.
# Further arguments are sources that belong to another target.
function(cuelight_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(REMOVE_ITEM sources "" ${ARGN})
  add_library(cuelight_${name} STATIC ${sources})
  cuelight_group_by_folder(cuelight_${name} ${sources})
  if(NOT name STREQUAL messages)
    cuelight_use_precompiled_headers(cuelight_${name})
  endif()
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${root}/cuelight)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/cuelight/${name} SYMBOLIC)
  target_include_directories(cuelight_${name} PUBLIC $<BUILD_INTERFACE:${root}>)
  target_compile_features(cuelight_${name} PUBLIC cxx_std_20)
endfunction()

# Each folder's files are compiled as one, as parsing the headers is most of a file's cost. The builds that only
# check compile the whole target as one, so names in unnamed namespaces must differ within a target. A file that
# Highway includes again for each instruction set stays alone.
function(cuelight_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    file(STRINGS ${source} includes_itself REGEX "define HWY_TARGET_INCLUDE")
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(REPLACE / _ group ${folder})
    if(CUELIGHT_LARGE_UNITS)
      set(group ${target})
    endif()
    if(NOT includes_itself)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# Nearly every unit includes these, and parsing them takes about 3 s each time.
set(CUELIGHT_COMMON_HEADERS
  <algorithm> <array> <atomic> <chrono> <cmath> <condition_variable> <deque> <filesystem> <functional> <list> <map>
  <memory> <mutex> <numeric> <optional> <set> <span> <stop_token> <string> <thread> <unordered_map> <unordered_set>
  <variant> <vector> <capnp/message.h> <capnp/serialize.h> <fmt/format.h>
  <cuelight/runtime/ops/forms.h> <cuelight/runtime/ops/rule.h> <cuelight/runtime/plan/plan.h>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND CUELIGHT_COMMON_HEADERS <immintrin.h>)
endif()

# They are compiled with the runtime, and the other targets share that copy.
function(cuelight_use_precompiled_headers target)
  if(target STREQUAL cuelight_runtime)
    target_precompile_headers(${target} PRIVATE ${CUELIGHT_COMMON_HEADERS})
  else()
    target_precompile_headers(${target} REUSE_FROM cuelight_runtime)
    # GCC takes them only with the options that they were compiled with.
    target_compile_definitions(${target} PRIVATE
      $<TARGET_PROPERTY:cuelight_external::onnx_proto,INTERFACE_COMPILE_DEFINITIONS>)
    target_compile_options(${target} PRIVATE -fPIC)
  endif()
endfunction()

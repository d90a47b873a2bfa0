find_package(CLI11 CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CUELIGHT_PHOTOS REQUIRED IMPORTED_TARGET stb libexif)

add_subdirectory(diagnosis)
add_subdirectory(server)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(cuelight ${cli_sources})
add_executable(cuelight::command ALIAS cuelight)
target_include_directories(cuelight PRIVATE cli)
cuelight_group_by_folder(cuelight ${cli_sources})
cuelight_use_precompiled_headers(cuelight)
target_link_libraries(cuelight PRIVATE cuelight::cuelight cuelight_diagnosis cuelight_server CLI11::CLI11 Threads::Threads)
target_link_libraries(cuelight PRIVATE PkgConfig::CUELIGHT_PHOTOS)
# Optimising CLI11's templates takes long, and they run once.
set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_OPTIONS $<${CUELIGHT_IS_RELEASE}:-O1>)
set_target_properties(cuelight PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# What the command loads on demand, where that can be built.
add_custom_target(cuelight_modules)
foreach(module cuda grpc)
  if(TARGET cuelight_${module})
    add_dependencies(cuelight_modules cuelight_${module})
  endif()
endforeach()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

foreach(source demo/classify_digits examples/answer_requests examples/chain_queues examples/trace_ranges
               benchmarks/time_operator)
  cmake_path(GET source FILENAME program)
  add_executable(${program} ${source}.cpp)
  target_link_libraries(${program} PRIVATE cuelight::cuelight Threads::Threads)
endforeach()

add_executable(measure_peaks benchmarks/measure_peaks.cpp)
target_include_directories(measure_peaks PRIVATE benchmarks)
target_compile_definitions(measure_peaks PRIVATE $<TARGET_PROPERTY:cuelight_devices,INTERFACE_COMPILE_DEFINITIONS>)
target_link_libraries(measure_peaks PRIVATE hwy::hwy Threads::Threads)

set_target_properties(classify_digits trace_ranges answer_requests chain_queues time_operator measure_peaks
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(CUELIGHT_PYTHON "" CACHE FILEPATH "A Python that has nanobind and NumPy, to build the Python module for")
if(CUELIGHT_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()

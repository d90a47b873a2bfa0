file(GLOB module_sources CONFIGURE_DEPENDS cuda/module/*.cpp)
cuelight_room(devices ${module_sources})
target_link_libraries(cuelight_devices
  PUBLIC cuelight_runtime
  PRIVATE hwy::hwy cuelight_external::xxhash Threads::Threads ${CMAKE_DL_LIBS})

include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(cuda/load_module.cpp PROPERTIES COMPILE_DEFINITIONS CUELIGHT_BIN_TO_LIB="${bin_to_lib}")
if(CUELIGHT_CUDA AND NOT CUELIGHT_SANITIZE)
  add_subdirectory(cuda/module)
endif()

# Kernels keep vectors in arrays, which SVE's sizeless types forbid; those machines run the NEON code.
target_compile_definitions(cuelight_devices PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

# A file with options of its own is compiled alone, which the builds that only check have no use for.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS cpu/kernels/*.cpp)
if(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS $<${CUELIGHT_IS_RELEASE}:-O3>)
endif()

file(GLOB module_sources CONFIGURE_DEPENDS cuda/module/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS cpu/kernels/*.cpp)
cuelight_library(devices ${module_sources} ${kernel_sources})
target_link_libraries(cuelight_devices
  PUBLIC cuelight_runtime
  PRIVATE hwy::hwy cuelight_external::xxhash Threads::Threads ${CMAKE_DL_LIBS})

if(CUELIGHT_CUDA AND NOT CUELIGHT_SANITIZE)
  add_subdirectory(cuda/module)
endif()

# Kernels keep vectors in arrays, which SVE's sizeless types forbid; those machines run the NEON code.
target_compile_definitions(cuelight_devices PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

# A target of their own, because a file with options of its own would leave its folder's unit.
add_library(cuelight_kernels OBJECT ${kernel_sources})
cuelight_group_by_folder(cuelight_kernels ${kernel_sources})
# Not the runtime's copy: after Highway's target pragmas, GCC optimises at the level of the precompiled headers.
target_precompile_headers(cuelight_kernels PRIVATE ${CUELIGHT_COMMON_HEADERS})
target_compile_options(cuelight_kernels PRIVATE $<${CUELIGHT_IS_RELEASE}:-O3>)
target_compile_definitions(cuelight_kernels PRIVATE $<TARGET_PROPERTY:cuelight_devices,INTERFACE_COMPILE_DEFINITIONS>)
target_include_directories(cuelight_kernels PRIVATE ${PROJECT_BINARY_DIR}/include/devices)
target_link_libraries(cuelight_kernels PRIVATE cuelight_runtime hwy::hwy)
target_sources(cuelight_devices PRIVATE $<TARGET_OBJECTS:cuelight_kernels>)

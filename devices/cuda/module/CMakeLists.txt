# libcuelight_cuda.so, which is loaded on demand, so that nothing else needs CUDA to start.
find_package(CUDAToolkit 13 QUIET)
find_path(CUELIGHT_CUDNN_HEADERS cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUELIGHT_CUDNN NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT (CUDAToolkit_FOUND AND CUELIGHT_CUDNN_HEADERS AND CUELIGHT_CUDNN))
  message(STATUS "The CUDA module is left out: it needs the CUDA 13 toolkit and cuDNN 9")
  return()
endif()

set(CUELIGHT_CUDA_CODE "sm_80;sm_90;compute_75" CACHE STRING
  "GPUs to compile for. The driver compiles a compute_ entry for any later one, when it is first used")
set(code_options ${CUELIGHT_CUDA_CODE})
list(TRANSFORM code_options REPLACE "^[a-z]+_(.+)$" "-gencode=arch=compute_\\1,code=\\0")
set(rooms ${PROJECT_BINARY_DIR}/include/devices ${PROJECT_BINARY_DIR}/include/runtime ${PROJECT_BINARY_DIR}/include/messages)
list(TRANSFORM rooms PREPEND -I OUTPUT_VARIABLE include_options)

# A command of our own, as CMake 3.25.1 cannot ask nvcc for C++20.
add_custom_command(OUTPUT launch.o
  COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 --fmad=false ${code_options}
          -Xcompiler=-fPIC,-fvisibility=hidden $<$<BOOL:${CUELIGHT_WERROR}>:--Werror=all-warnings> ${include_options}
          -MD -MF launch.d -c ${CMAKE_CURRENT_SOURCE_DIR}/launch.cu -o launch.o
  DEPENDS launch.cu DEPFILE launch.d COMMAND_EXPAND_LISTS VERBATIM)

# All but the kernels and CUDA's runtime. The tests link the same objects to a mock of those.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(APPEND sources ${PROJECT_SOURCE_DIR}/messages/result.cpp ${PROJECT_SOURCE_DIR}/messages/escape.cpp)
add_library(cuelight_cuda_calls OBJECT ${sources})
cuelight_group_by_folder(cuelight_cuda_calls ${sources})
set_target_properties(cuelight_cuda_calls PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(cuelight_cuda_calls PUBLIC ${rooms})
target_include_directories(cuelight_cuda_calls SYSTEM PUBLIC ${CUELIGHT_CUDNN_HEADERS})
target_link_libraries(cuelight_cuda_calls PUBLIC CUDA::cublasLt ${CUELIGHT_CUDNN} fmt::fmt-header-only tl::expected)

add_library(cuelight_cuda MODULE launch.o)
# A wheel is passed on to others, so it holds no library of NVIDIA's.
target_link_libraries(cuelight_cuda PRIVATE cuelight_cuda_calls
  $<IF:$<BOOL:${CUELIGHT_MANYLINUX}>,CUDA::cudart,CUDA::cudart_static>)
target_link_options(cuelight_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,defs)
# A run path that leaves room to be rewritten at install has an empty entry, which means the current folder.
set_target_properties(cuelight_cuda PROPERTIES
  LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

# Inside another project, all this holds for our folders alone.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(CCACHE ccache)
  if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # Relative paths let several checkouts share one cache. The other two settings are for precompiled headers.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_INODECACHE=1 ${CCACHE})
  endif()
endif()

# Only the kernels repay the compile time of -O3, and ask for it.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# A host that names no build type gets a release too: unoptimised kernels are of no use.
set(CUELIGHT_IS_RELEASE "$<OR:$<CONFIG:Release>,$<CONFIG:>>")
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(PREPEND CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS_RELEASE} ")
endif()

# A host's flags reach us, and these would hide every NaN.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
get_directory_property(inherited COMPILE_OPTIONS)
if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}} ${inherited}" MATCHES "-Ofast|-f(fast|finite|unsafe)-math")
  add_compile_options(-fno-fast-math)
endif()
# A multiply and an add fuse only where a kernel says so, so that no result depends on the optimiser.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-semantic-interposition)
# GCC then collects its garbage less often, which saves a tenth of its time and changes no code.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=786432>)
# Designated initialisers leave out the fields that keep their defaults.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CUELIGHT_WERROR)
  add_compile_options(-Werror)
endif()
if(CUELIGHT_SANITIZE)
  add_compile_options(-fsanitize=${CUELIGHT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${CUELIGHT_SANITIZE})
endif()

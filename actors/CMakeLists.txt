file(GLOB facade_sources CONFIGURE_DEPENDS caf/*.cpp)
cuelight_library(actors ${facade_sources})
add_library(cuelight::cuelight ALIAS cuelight_actors)
target_link_libraries(cuelight_actors
  PUBLIC cuelight_dump
  PRIVATE cuelight_devices cuelight_external::caf_core cuelight_external::caf_io OpenSSL::SSL OpenSSL::Crypto
          spdlog::spdlog Threads::Threads)
target_compile_definitions(cuelight_actors PRIVATE CUELIGHT_VERSION="${PROJECT_VERSION}")

# For programs that use CAF themselves.
add_library(cuelight_caf STATIC ${facade_sources})
add_library(cuelight::caf ALIAS cuelight_caf)
cuelight_group_by_folder(cuelight_caf ${facade_sources})
cuelight_use_precompiled_headers(cuelight_caf)
target_link_libraries(cuelight_caf PUBLIC cuelight::cuelight cuelight_external::caf_core Threads::Threads)
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(cuelight_caf PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

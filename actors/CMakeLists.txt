cuelight_room(actors)
add_library(cuelight::cuelight ALIAS cuelight_actors)
target_link_libraries(cuelight_actors
  PUBLIC cuelight_dump
  PRIVATE cuelight_devices external::caf_core external::caf_io OpenSSL::SSL OpenSSL::Crypto
          spdlog::spdlog Threads::Threads)
target_compile_definitions(cuelight_actors PRIVATE CUELIGHT_VERSION="${PROJECT_VERSION}")

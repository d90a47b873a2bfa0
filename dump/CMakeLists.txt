cuelight_library(dump)
target_link_libraries(cuelight_dump
  PUBLIC cuelight_runtime
  PRIVATE cuelight_external::xxhash nlohmann_json::nlohmann_json)

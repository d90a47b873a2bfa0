cuelight_library(runtime)
target_link_libraries(cuelight_runtime
  PUBLIC cuelight_messages
  PRIVATE cuelight_external::murmurhash cuelight_external::onnx_proto cuelight_external::re2 cuelight_external::xxhash)
set_source_files_properties(tensor/scan.cpp PROPERTIES COMPILE_OPTIONS $<${CUELIGHT_IS_RELEASE}:-O3>)  # To vectorise it.

# For a library of custom operators, which needs only a header.
add_library(cuelight_operators INTERFACE)
add_library(cuelight::operators ALIAS cuelight_operators)
target_include_directories(cuelight_operators INTERFACE ${PROJECT_BINARY_DIR}/include/runtime)
target_compile_features(cuelight_operators INTERFACE cxx_std_20)

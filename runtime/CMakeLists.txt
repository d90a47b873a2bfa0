cuelight_library(runtime)
target_link_libraries(cuelight_runtime
  PUBLIC cuelight_messages
  PRIVATE cuelight_external::onnx_proto cuelight_external::re2 cuelight_external::xxhash)
set_source_files_properties(tensor/scan.cpp PROPERTIES COMPILE_OPTIONS $<${CUELIGHT_IS_RELEASE}:-O3>)  # To vectorise it.

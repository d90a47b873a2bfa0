cuelight_library(runtime)
target_link_libraries(cuelight_runtime
  PUBLIC cuelight_messages
  PRIVATE cuelight_external::murmurhash cuelight_external::onnx_proto cuelight_external::re2 cuelight_external::xxhash
          ${CMAKE_DL_LIBS})
set_source_files_properties(tensor/scan.cpp PROPERTIES COMPILE_OPTIONS $<${CUELIGHT_IS_RELEASE}:-O3>)  # To vectorise it.
include(GNUInstallDirs)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(support/module_folders.cpp PROPERTIES COMPILE_DEFINITIONS CUELIGHT_BIN_TO_LIB="${bin_to_lib}")

# For a library of custom operators, which needs only a header.
add_library(cuelight_operators INTERFACE)
add_library(cuelight::operators ALIAS cuelight_operators)
target_include_directories(cuelight_operators INTERFACE ${PROJECT_BINARY_DIR}/include/runtime)
target_compile_features(cuelight_operators INTERFACE cxx_std_20)

find_package(Threads REQUIRED)
find_package(CapnProto CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(tl-expected CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(OpenSSL 3 REQUIRED)

# CAF, MurmurHash, RE2 and xxHash ship no CMake config. ONNX's asks for packages that we do not use.
foreach(library caf_core caf_io murmurhash onnx_proto re2 xxhash)
  find_library(CUELIGHT_${library}_PATH ${library} REQUIRED)
  add_library(cuelight_external::${library} UNKNOWN IMPORTED)
  set_target_properties(cuelight_external::${library}
    PROPERTIES IMPORTED_LOCATION ${CUELIGHT_${library}_PATH})
endforeach()
target_compile_definitions(cuelight_external::onnx_proto INTERFACE ONNX_ML=1 ONNX_NAMESPACE=onnx)
target_link_libraries(cuelight_external::onnx_proto INTERFACE protobuf::libprotobuf)

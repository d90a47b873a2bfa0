find_package(Boost 1.74 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_path(CUELIGHT_RAPIDJSON_PATH rapidjson/reader.h REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/inference.pb.cc ${generated}/inference.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} -I ${CMAKE_CURRENT_SOURCE_DIR}/protocol inference.proto
  DEPENDS protocol/inference.proto)
add_custom_target(cuelight_server_schema DEPENDS ${generated}/inference.pb.h)

file(GLOB sources CONFIGURE_DEPENDS *.cpp protocol/*.cpp models/*.cpp transport/*.cpp)
add_library(cuelight_server STATIC ${sources} ${generated}/inference.pb.cc)
add_dependencies(cuelight_server cuelight_server_schema)
cuelight_group_by_folder(cuelight_server ${sources})
cuelight_use_precompiled_headers(cuelight_server)
target_include_directories(cuelight_server PUBLIC ..)
target_include_directories(cuelight_server SYSTEM PUBLIC ${generated} PRIVATE ${CUELIGHT_RAPIDJSON_PATH})
target_link_libraries(cuelight_server
  PUBLIC cuelight::cuelight protobuf::libprotobuf
  PRIVATE Boost::headers OpenSSL::SSL OpenSSL::Crypto ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
if(CUELIGHT_SANITIZE MATCHES fuzzer)
  # RapidJSON 1.1 adds to a null pointer to find that a stack is full.
  target_compile_options(cuelight_server PRIVATE -fno-sanitize=pointer-overflow)
endif()

# A module, so that only `serve` loads gRPC's fifty libraries.
pkg_check_modules(CUELIGHT_GRPC QUIET IMPORTED_TARGET grpc++)
if(CUELIGHT_GRPC_FOUND)
  add_library(cuelight_grpc MODULE grpc_module/grpc_listener.cpp)
  target_include_directories(cuelight_grpc PRIVATE ..)
  target_link_libraries(cuelight_grpc PRIVATE PkgConfig::CUELIGHT_GRPC Threads::Threads)
  target_link_options(cuelight_grpc PRIVATE LINKER:--as-needed)
  set_target_properties(cuelight_grpc PROPERTIES
    CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  message(WARNING "gRPC is not installed, so `cuelight serve` will speak only HTTP")
endif()

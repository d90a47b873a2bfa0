cuelight_library(messages)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(CAPNPC_OUTPUT_DIR ${generated}/cuelight/messages)
file(MAKE_DIRECTORY ${CAPNPC_OUTPUT_DIR})
file(GLOB schemas CONFIGURE_DEPENDS *.capnp)
capnp_generate_cpp(schema_sources schema_headers ${schemas})
add_custom_target(cuelight_schemas DEPENDS ${schema_headers})
add_dependencies(cuelight_messages cuelight_schemas)
set_source_files_properties(${schema_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_sources(cuelight_messages PRIVATE ${schema_sources})
target_include_directories(cuelight_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(cuelight_messages PUBLIC CapnProto::capnp fmt::fmt tl::expected)

# The installed product has one shared library, so that its users need none of our dependencies' development
# packages. The command is linked statically, and nothing holds an absolute path.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(cuelight_shared SHARED)
foreach(library messages runtime devices kernels dump actors)
  target_sources(cuelight_shared PRIVATE $<TARGET_OBJECTS:cuelight_${library}>)
endforeach()
target_link_libraries(cuelight_shared PRIVATE cuelight_actors)  # For the libraries that those need.
if(NOT CUELIGHT_SANITIZE)
  target_link_options(cuelight_shared PRIVATE LINKER:-z,defs)
endif()
set_target_properties(cuelight_shared PROPERTIES
  OUTPUT_NAME cuelight
  LINKER_LANGUAGE CXX
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(cuelight_caf PROPERTIES EXCLUDE_FROM_ALL OFF)

install(TARGETS cuelight cuelight_shared cuelight_caf)

if(TARGET cuelight_grpc)
  install(TARGETS cuelight_grpc LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

# Only on request, and so not in the Debian package: Debian has no package of the libraries that it needs.
if(TARGET cuelight_cuda)
  install(TARGETS cuelight_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda EXCLUDE_FROM_ALL)
endif()

# The headers that users include, and all of ours that those include.
set(public_headers
  actors/caf/model_handle.h actors/cuelight.h actors/images.h actors/info.h actors/options.h actors/queue.h
  actors/workers.h
  dump/diff.h dump/dump.h dump/overflow.h dump/profile.h dump/report_wire.h dump/subscriber.h dump/trace.h
  messages/escape.h messages/frame.h messages/result.h
  runtime/custom/operator.h
  runtime/graph/attributes.h runtime/graph/graph.h runtime/graph/ids.h runtime/graph/overrides.h
  runtime/graph/port.h
  runtime/images/settings.h
  runtime/plan/options.h runtime/plan/part_info.h runtime/plan/schedule_info.h runtime/plan/task_graph.h
  runtime/tensor/dtype.h runtime/tensor/maps.h runtime/tensor/sequence.h runtime/tensor/strings.h
  runtime/tensor/tensor.h runtime/tensor/tensor_file.h)
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cuelight/${folder})
endforeach()
install(DIRECTORY messages ${PROJECT_BINARY_DIR}/generated/cuelight/messages
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cuelight FILES_MATCHING PATTERN *.capnp PATTERN *.capnp.h)

install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY tools/examples/cpp tools/examples/caf tools/examples/operators
  DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(FILES tools/demo/digits.onnx tools/demo/digits.npy DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/cuelight)
configure_package_config_file(cmake/cuelightConfig.cmake.in package/cuelightConfig.cmake
  INSTALL_DESTINATION ${config_folder} PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(package/cuelightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${config_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The cuelight developers")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiles ONNX models and runs them, in one process or on a cluster")
  set(CPACK_PACKAGE_DESCRIPTION "The command, the C++ library with its headers and schemas, and the manual.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # What the headers include.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libfmt-dev, libexpected-dev, libcaf-dev, libcapnp-dev")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "g++, cmake, capnproto")
  # With it, CPack has ldconfig run.
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  include(CPack)
endif()

# The module cuelight._core. pip builds it with its own Python; any other build names one in CUELIGHT_PYTHON.
if(NOT SKBUILD)
  set(Python_EXECUTABLE ${CUELIGHT_PYTHON})
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/cuelight)
file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
# STABLE_ABI takes effect only where wheel.py-api asks for it, which needs Python 3.12.
nanobind_add_module(cuelight_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN cuelight ${sources})
cuelight_group_by_folder(cuelight_python ${sources})
set_target_properties(cuelight_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(cuelight_python PRIVATE cuelight::cuelight cuelight_diagnosis Python::NumPy Threads::Threads)
# Other modules in the process bring their own fmt, protobuf and Highway.
target_link_options(cuelight_python PRIVATE LINKER:--exclude-libs,ALL)
# See binding/static_guards.cpp.
target_link_options(cuelight_python PRIVATE
  LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort)

if(CUELIGHT_MANYLINUX)
  add_library(cuelight_own_openssl OBJECT ../manylinux/own_openssl.cpp)
  target_link_libraries(cuelight_own_openssl PUBLIC OpenSSL::Crypto)
  target_link_libraries(cuelight_python PRIVATE cuelight_own_openssl)
  target_link_libraries(cuelight PRIVATE cuelight_own_openssl)
endif()

if(SKBUILD)
  install(TARGETS cuelight_python LIBRARY DESTINATION cuelight COMPONENT python)
  install(TARGETS cuelight RUNTIME DESTINATION cuelight/bin COMPONENT python)
  foreach(module cuda grpc)
    if(TARGET cuelight_${module})
      install(TARGETS cuelight_${module} LIBRARY DESTINATION cuelight/bin COMPONENT python)
    endif()
  endforeach()
  return()
endif()

# Links make the build's python/ a folder to import from, laid out as the wheel is.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cuelight cuelight/*.py cuelight/*.pyi cuelight/py.typed)
file(MAKE_DIRECTORY ${package}/bin)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/cuelight/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/cuelight ${package}/bin/cuelight SYMBOLIC)
foreach(kind cuda simulated)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/libcuelight_${kind}.so ${package}/bin/libcuelight_${kind}.so SYMBOLIC)
endforeach()

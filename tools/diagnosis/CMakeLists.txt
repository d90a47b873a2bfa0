# The tools that work on traces, for the command and the Python package.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuelight_diagnosis STATIC ${sources})
cuelight_group_by_folder(cuelight_diagnosis ${sources})
cuelight_use_precompiled_headers(cuelight_diagnosis)
target_include_directories(cuelight_diagnosis PUBLIC ..)
target_link_libraries(cuelight_diagnosis PUBLIC cuelight::cuelight)

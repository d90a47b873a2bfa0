cmake_minimum_required(VERSION 3.25)
project(ask_model LANGUAGES CXX)

find_package(cuelight 0.1 REQUIRED COMPONENTS caf)

foreach(program ask_model share_model)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE cuelight::caf)
endforeach()

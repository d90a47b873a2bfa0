cmake_minimum_required(VERSION 3.25)
project(ask_model LANGUAGES CXX)

find_package(cuelight 0.1 REQUIRED COMPONENTS caf)

add_executable(ask_model ask_model.cpp)
target_link_libraries(ask_model PRIVATE cuelight::caf)

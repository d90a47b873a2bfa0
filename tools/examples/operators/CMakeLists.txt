cmake_minimum_required(VERSION 3.25)
project(example_operators LANGUAGES CXX)

find_package(cuelight 0.2 REQUIRED)

add_library(example_operators MODULE example_operators.cpp)
target_link_libraries(example_operators PRIVATE cuelight::operators)

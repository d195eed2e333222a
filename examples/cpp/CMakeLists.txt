cmake_minimum_required(VERSION 3.25)
project(tensorstash_example LANGUAGES CXX)

find_package(tensorstash REQUIRED)

add_executable(example example.cc)
target_link_libraries(example PRIVATE tensorstash::client)

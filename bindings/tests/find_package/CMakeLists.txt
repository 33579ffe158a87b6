cmake_minimum_required(VERSION 3.16)
project(engine C)

find_package(shunt ${LEAST} REQUIRED)

add_executable(layer ../../../examples/layer.c)
target_link_libraries(layer PRIVATE shunt::shunt)

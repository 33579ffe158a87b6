cmake_minimum_required(VERSION 3.16)
project(engine C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(SHUNT REQUIRED IMPORTED_TARGET shunt>=1.0)

add_executable(layer ../../../examples/layer.c)
target_link_libraries(layer PRIVATE PkgConfig::SHUNT)

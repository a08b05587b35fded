cmake_minimum_required(VERSION 3.25)
project(quarkd VERSION 0.1.0 LANGUAGES C CXX)

set(QUARKD_CUDA AUTO CACHE STRING "Build the cuda backend: AUTO, ON or OFF")
option(QUARKD_TESTS "Build the tests and benchmarks" ON)
option(QUARKD_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

if(QUARKD_TESTS)
  enable_testing()
endif()
foreach(folder kernels server/formats server/solvers proto server/engine server/rpc server/main
               client tests/reference tests/unit tests/formats tests/engine tests/client tests/bench)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

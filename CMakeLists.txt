# Runs the tests on one device: cmake --workflow --preset NAME. Nothing is compiled or downloaded.
cmake_minimum_required(VERSION 3.25)
project(afsolvers NONE)
enable_testing()

set(AFSOLVERS_DEVICE numpy CACHE STRING "The device to test")

# An active virtual environment comes first, then the README's .venv.
if(NOT DEFINED ENV{VIRTUAL_ENV} AND EXISTS "${PROJECT_SOURCE_DIR}/.venv")
  set(ENV{VIRTUAL_ENV} "${PROJECT_SOURCE_DIR}/.venv")
endif()
find_package(Python 3.14 REQUIRED COMPONENTS Interpreter)

set(environment "")
if(AFSOLVERS_DEVICE MATCHES "^arrayfire")
  find_path(ArrayFire_PREFIX include/arrayfire.h
    HINTS ENV AF_PATH PATHS /opt/arrayfire /usr/local /usr DOC "ArrayFire's installation folder")
  if(NOT ArrayFire_PREFIX)
    message(FATAL_ERROR "Device ${AFSOLVERS_DEVICE} needs ArrayFire's native library. Install it "
      "from arrayfire.com/download and set AF_PATH to its folder.")
  endif()
  list(APPEND environment "AF_PATH=set:${ArrayFire_PREFIX}")
  foreach(variable LD_LIBRARY_PATH DYLD_LIBRARY_PATH PATH)
    foreach(folder lib lib64)
      list(APPEND environment "${variable}=path_list_prepend:${ArrayFire_PREFIX}/${folder}")
    endforeach()
  endforeach()
endif()

function(add_pytest name)
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest --device=${AFSOLVERS_DEVICE}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set(changes ${environment} ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION "${changes}" TIMEOUT 7200)
endfunction()

add_pytest(pytest)
if(AFSOLVERS_DEVICE MATCHES "opencl")
  # On a CPU device ArrayFire hands BLAS to the host, which would leave its OpenCL kernels untested.
  add_pytest(pytest-without-offload "AF_OPENCL_CPU_OFFLOAD=set:0")
endif()

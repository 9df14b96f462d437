cmake_minimum_required(VERSION 3.22)
project(rankmem VERSION 0.1.0 LANGUAGES C CXX)

option(RANKMEM_CLIENT "Build the probe and the C++ client, against the torch of Python_EXECUTABLE" ON)
option(RANKMEM_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
set(RANKMEM_SANITIZE "" CACHE STRING "What to pass to -fsanitize; with fuzzer-no-link, the fuzzers are built")
option(RANKMEM_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

if(RANKMEM_SANITIZE)
  add_compile_options(-fsanitize=${RANKMEM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RANKMEM_SANITIZE})
endif()

include(Dependencies)
include(Targets)

add_subdirectory(proto)
add_subdirectory(client)
add_subdirectory(aggregator)
add_subdirectory(service)

if(RANKMEM_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

# Every target of the project is made by one of these, and includes files by their path from the root.

add_library(rankmem_options INTERFACE)
target_include_directories(rankmem_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(rankmem_options INTERFACE -Wall -Wextra $<$<BOOL:${RANKMEM_WERROR}>:-Werror>)

set(RANKMEM_COMMON_HEADERS
    <absl/container/flat_hash_map.h> <absl/functional/function_ref.h> <absl/status/statusor.h>
    <absl/time/clock.h> <fmt/format.h> <fmt/ranges.h> <rankmem/store/v1/store.pb.h>
    <rankmem/v1/query.pb.h> <algorithm> <chrono> <filesystem> <fstream> <future> <map> <ranges>
    <set> <span> <thread> <variant>)

# rankmem_precompile(NAME HEADERS header... LINK target...) compiles library headers once,
# which halves the time for each file that includes them. The lint reads the files without them, so
# a file must still include what it uses.
function(rankmem_precompile name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;LINK")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cc CONTENT "")
  add_library(rankmem_precompiled_${name} OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(rankmem_precompiled_${name} PRIVATE ${arg_LINK} rankmem_options)
  target_precompile_headers(rankmem_precompiled_${name} PRIVATE ${arg_HEADERS})
endfunction()

function(rankmem_use_precompiled target name)
  if(name)
    target_precompile_headers(${target} REUSE_FROM rankmem_precompiled_${name})
    target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/proto)
    target_compile_options(${target} PRIVATE -Wno-error=invalid-pch)
  endif()
endfunction()

# rankmem_library(NAME SOURCES file... LINK target... [PRECOMPILED name]) makes the static library
# rankmem_NAME. LINK is all that it may depend on; tests/CMakeLists.txt holds it to that.
function(rankmem_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PRECOMPILED "SOURCES;LINK")
  add_library(rankmem_${name} STATIC ${arg_SOURCES})
  target_link_libraries(rankmem_${name} PUBLIC ${arg_LINK} PRIVATE rankmem_options)
  rankmem_use_precompiled(rankmem_${name} "${arg_PRECOMPILED}")
endfunction()

function(rankmem_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" PRECOMPILED "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK} rankmem_options)
  rankmem_use_precompiled(${name} "${arg_PRECOMPILED}")
endfunction()

# Every target of the project is made by one of these functions, and includes files by their path
# from the root.
#
# The files of a target are compiled as one unit. Most of a file's time goes into the headers of
# Protobuf, gRPC and fmt, and those are then read once for each target. In return, the names in the
# anonymous namespaces of one target must differ.

add_library(rankmem_options INTERFACE)
target_include_directories(rankmem_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(rankmem_options INTERFACE -Wall -Wextra $<$<BOOL:${RANKMEM_WERROR}>:-Werror>)

function(rankmem_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()

# rankmem_library(NAME SOURCES file... LINK target...) makes the static library rankmem_NAME. LINK is
# all that it may depend on, and tests/CMakeLists.txt holds it to that.
function(rankmem_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(rankmem_${name} STATIC ${arg_SOURCES})
  target_link_libraries(rankmem_${name} PUBLIC ${arg_LINK} PRIVATE rankmem_options)
  rankmem_compile_as_one(rankmem_${name})
  set_property(GLOBAL APPEND PROPERTY RANKMEM_LIBRARIES rankmem_${name})
endfunction()

function(rankmem_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK} rankmem_options)
  rankmem_compile_as_one(${name})
endfunction()

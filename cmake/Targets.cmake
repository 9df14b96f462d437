# Every target of the project is made by one of these, and includes files by their path from the root.

add_library(rankmem_options INTERFACE)
target_include_directories(rankmem_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(rankmem_options INTERFACE -Wall -Wextra $<$<BOOL:${RANKMEM_WERROR}>:-Werror>)

# rankmem_library(NAME SOURCES file... LINK target...) makes the static library rankmem_NAME.
function(rankmem_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(rankmem_${name} STATIC ${arg_SOURCES})
  target_link_libraries(rankmem_${name} PUBLIC ${arg_LINK} PRIVATE rankmem_options)
endfunction()

function(rankmem_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK} rankmem_options)
endfunction()

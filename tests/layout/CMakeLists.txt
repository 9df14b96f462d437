# A static library is not linked by itself, so a call into a library that it may not use would go
# unnoticed. Each library is therefore also linked into an empty program, with nothing but its LINK.

file(CONFIGURE OUTPUT main.c CONTENT "int main(void) { return 0; }\n")
add_library(empty_main OBJECT ${CMAKE_CURRENT_BINARY_DIR}/main.c)

function(link_alone library)
  add_executable(${library}_alone ${ARGN} $<TARGET_OBJECTS:empty_main> $<TARGET_OBJECTS:${library}>)
  target_link_libraries(${library}_alone PRIVATE ${library})
  set_target_properties(${library}_alone PROPERTIES
    LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

get_property(libraries GLOBAL PROPERTY RANKMEM_LIBRARIES)
list(REMOVE_ITEM libraries rankmem_probe_cpython)  # Python's symbols come from the interpreter.
foreach(library ${libraries})
  link_alone(${library})
endforeach()

rankmem_library(wrong_dependency SOURCES wrong_dependency.cc LINK rankmem_analysis)
link_alone(rankmem_wrong_dependency EXCLUDE_FROM_ALL)
add_test(NAME LayoutTest.AWrongDependencyFailsToLink
  COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target rankmem_wrong_dependency_alone)
set_tests_properties(LayoutTest.AWrongDependencyFailsToLink PROPERTIES
  PASS_REGULAR_EXPRESSION "undefined .*EncodeParts" RUN_SERIAL ON)

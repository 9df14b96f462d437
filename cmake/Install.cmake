# An installation has bin/rankmem, and in share/rankmem what that finds relative to itself: the Python
# package with the probe's source, and the report's page. The build folder has links in their places.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "from importlib.util import find_spec as f; print(f('plotly').origin)"
  OUTPUT_VARIABLE plotly_module OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
cmake_path(REPLACE_FILENAME plotly_module package_data)
find_file(RANKMEM_PLOTLY_JS plotly.min.js HINTS ${plotly_module} NO_CMAKE_FIND_ROOT_PATH DOC "plotly.js, which reports embed")
if(NOT RANKMEM_PLOTLY_JS)
  message(FATAL_ERROR "Reports embed plotly.js. Run `${Python_EXECUTABLE} -m pip install plotly`, or "
                      "set RANKMEM_PLOTLY_JS to a plotly.min.js.")
endif()

set(share ${PROJECT_BINARY_DIR}/share/rankmem)
set(report_files charts.js page.html page.js peers.js segments.js style.css tensors.js words.js)
list(TRANSFORM report_files PREPEND ${PROJECT_SOURCE_DIR}/service/report/)
file(MAKE_DIRECTORY ${share}/report)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/client ${share}/client SYMBOLIC)
file(COPY_FILE ${RANKMEM_PLOTLY_JS} ${share}/report/plotly.min.js ONLY_IF_DIFFERENT)
foreach(file ${report_files})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${share}/report/${name} SYMBOLIC)
endforeach()

set_target_properties(rankmem PROPERTIES INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS rankmem DESTINATION bin)
install(FILES ${report_files} ${share}/report/plotly.min.js DESTINATION share/rankmem/report)
install(DIRECTORY client/nvml client/probe client/python client/ring client/sync
        DESTINATION share/rankmem/client PATTERN __pycache__ EXCLUDE PATTERN CMakeLists.txt EXCLUDE)

if(NOT RANKMEM_CLIENT)
  return()
endif()

# The C++ client, for find_package(rankmem). It is bound to the torch that it was compiled against.
set(archives client probe_torch probe_devices probe_core nvml ring)
list(TRANSFORM archives PREPEND rankmem_)
install(TARGETS ${archives} DESTINATION lib)
install(DIRECTORY client/probe/include/ DESTINATION include)

get_target_property(torch_definitions rankmem_torch INTERFACE_COMPILE_DEFINITIONS)
get_target_property(torch_includes rankmem_torch INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(torch_libraries rankmem_torch INTERFACE_LINK_LIBRARIES)
if(TARGET rankmem_torch_cuda)
  get_target_property(cuda_libraries rankmem_torch_cuda INTERFACE_LINK_LIBRARIES)
  list(REMOVE_ITEM cuda_libraries rankmem_torch)
  list(PREPEND torch_libraries ${cuda_libraries})
endif()

include(CMakePackageConfigHelpers)
configure_package_config_file(cmake/rankmemConfig.cmake.in rankmemConfig.cmake
                              INSTALL_DESTINATION lib/cmake/rankmem)
write_basic_package_version_file(rankmemConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/rankmemConfig.cmake ${PROJECT_BINARY_DIR}/rankmemConfigVersion.cmake
        DESTINATION lib/cmake/rankmem)

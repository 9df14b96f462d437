# The simulator is one library that a job's processes preload. It depends on nothing else in the
# project, and on no library but C's, since it must load into any program.

rankmem_library(simulated_job SOURCES job/gpu_models.cc job/job.cc job/settings.cc)

if(NOT RANKMEM_SIMULATOR)
  return()
endif()

include(NvidiaHeaders)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/share/rankmem/simulator)

# Sets `output` to a file with the preprocessed text of `headers`, which are found in `folders`.
function(preprocess_headers output folders)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${output}.ii)
  list(TRANSFORM folders PREPEND -I)
  list(TRANSFORM ARGN PREPEND --include=)
  add_custom_command(OUTPUT ${file}
    COMMAND ${CMAKE_CXX_COMPILER} -E -P -xc++ ${folders} ${ARGN} /dev/null -o ${file})
  set(${output} ${file} PARENT_SCOPE)
endfunction()

preprocess_headers(declarations "${cuda_13_includes}"
  cuda.h cuda_runtime_api.h cublas_v2.h cublasLt.h cudnn.h nccl.h nvml.h)
preprocess_headers(declarations_12 "${cuda_12_includes}" cuda_runtime_api.h)
set(generator ${CMAKE_CURRENT_SOURCE_DIR}/libraries/generate_stubs.py)
set(reviewed ${CMAKE_CURRENT_SOURCE_DIR}/libraries/without_behaviour.txt)
add_custom_command(OUTPUT stubs.cc
  COMMAND ${Python_EXECUTABLE} ${generator} ${reviewed} stubs.cc ${declarations} ${declarations_12}
  DEPENDS ${generator} ${reviewed} ${declarations} ${declarations_12})

add_library(rankmem_simulator_12 OBJECT libraries/runtime_12.cc)
target_include_directories(rankmem_simulator_12 SYSTEM PRIVATE ${cuda_12_includes})
target_link_libraries(rankmem_simulator_12 PRIVATE rankmem_options)

add_library(rankmem_simulator SHARED
  gpu/alone.cc gpu/blind_reads.cc gpu/communicator.cc gpu/devices.cc gpu/memory.cc
  gpu/message_log.cc gpu/streams.cc gpu/usage_table.cc gpu/values.cc
  guard/files.cc guard/folders.cc guard/interception.cc guard/overlay.cc guard/policy.cc
  job/warnings.cc job/python_stack.cc
  libraries/cublas.cc libraries/cudnn.cc libraries/driver.cc libraries/nccl.cc libraries/nvml.cc
  libraries/properties.cc libraries/runtime.cc libraries/user_objects.cc stubs.cc)
set_target_properties(rankmem_simulated_job PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(rankmem_simulator SYSTEM PRIVATE ${cuda_13_includes})
# Fortified headers define `open` and others inline, which the guard defines itself.
target_compile_options(rankmem_simulator PRIVATE -U_FORTIFY_SOURCE -ffunction-sections)
target_link_libraries(rankmem_simulator
  PRIVATE rankmem_options rankmem_simulated_job rankmem_simulator_12 Threads::Threads ${CMAKE_DL_LIBS})
# A Python from conda needs a newer libstdc++ than the system's, which must not be loaded first.
target_link_options(rankmem_simulator PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:-Bsymbolic-functions
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Libraries with nothing in them, which lead a program that loads them by name to the simulator.
file(CONFIGURE OUTPUT empty.c CONTENT "")
foreach(name cuda nvidia-ml)
  add_library(rankmem_${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  target_link_libraries(rankmem_${name} PRIVATE -Wl,--no-as-needed rankmem_simulator)
  set_target_properties(rankmem_${name} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.1 INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
endforeach()

add_custom_target(simulator DEPENDS rankmem_cuda rankmem_nvidia-ml)

install(TARGETS rankmem_simulator rankmem_cuda rankmem_nvidia-ml DESTINATION share/rankmem/simulator)
install(DIRECTORY python DESTINATION share/rankmem/client/simulator PATTERN __pycache__ EXCLUDE)

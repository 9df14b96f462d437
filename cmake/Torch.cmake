# Makes the targets rankmem_torch and, if torch has CUDA, rankmem_torch_cuda. They have the flags with
# which the Python package compiles the probe. Torch's own CMake package would ask for a CUDA compiler.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/client/python
          ${Python_EXECUTABLE} -m rankmem._toolchain
  OUTPUT_VARIABLE torch_flags
  ERROR_VARIABLE torch_error
  RESULT_VARIABLE torch_status)
if(NOT torch_status EQUAL 0)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no usable torch. Set Python_EXECUTABLE, or turn "
                      "RANKMEM_CLIENT off.\n${torch_error}")
endif()

foreach(key definitions includes libraries cuda_includes cuda_libraries)
  set(torch_${key} "")
  string(JSON count LENGTH "${torch_flags}" ${key})
  while(count GREATER 0)
    math(EXPR count "${count} - 1")
    string(JSON item GET "${torch_flags}" ${key} ${count})
    list(PREPEND torch_${key} "${item}")
  endwhile()
endforeach()

add_library(rankmem_torch INTERFACE IMPORTED GLOBAL)
target_compile_definitions(rankmem_torch INTERFACE ${torch_definitions})
target_include_directories(rankmem_torch INTERFACE ${torch_includes})
target_link_libraries(rankmem_torch INTERFACE ${torch_libraries})
# torch's libraries find their own dependencies when they are loaded.
target_link_options(rankmem_torch INTERFACE LINKER:--allow-shlib-undefined)

if(torch_cuda_includes)
  add_library(rankmem_torch_cuda INTERFACE IMPORTED GLOBAL)
  target_include_directories(rankmem_torch_cuda INTERFACE ${torch_cuda_includes})
  target_link_libraries(rankmem_torch_cuda INTERFACE ${torch_cuda_libraries} rankmem_torch)
endif()

# The header of the NCCL that came with torch, if that is one with memory statistics.
set(nccl_include ${Python_SITELIB}/nvidia/nccl/include)
if(torch_cuda_includes AND EXISTS ${nccl_include}/nccl.h)
  file(STRINGS ${nccl_include}/nccl.h nccl_statistics REGEX ncclCommMemStats)
  if(nccl_statistics)
    add_library(rankmem_nccl_header INTERFACE IMPORTED GLOBAL)
    target_include_directories(rankmem_nccl_header INTERFACE ${nccl_include} ${torch_cuda_includes})
    target_compile_definitions(rankmem_nccl_header INTERFACE RANKMEM_HAS_NCCL_HEADER)
  endif()
endif()

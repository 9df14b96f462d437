# Sets cuda_13_includes and cuda_12_includes to the folders of NVIDIA's headers, which come from its
# Python packages. The simulator is compiled with them, and links none of the libraries.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nvidia; print(';'.join(nvidia.__path__))"
  OUTPUT_VARIABLE nvidia_packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)

# find_nvidia_header(FOLDERS PACKAGE FOLDER HEADER) appends the header's folder to a list.
function(find_nvidia_header folders package folder header)
  foreach(root ${nvidia_packages})
    if(EXISTS ${root}/${folder}/include/${header})
      set(${folders} ${${folders}} ${root}/${folder}/include PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "The simulator needs ${header}. Run `${Python_EXECUTABLE} -m pip install "
                      "${package}`, or turn RANKMEM_SIMULATOR off.")
endfunction()

find_nvidia_header(cuda_13_includes nvidia-cuda-runtime cu13 cuda_runtime_api.h)
find_nvidia_header(cuda_13_includes nvidia-cuda-crt cu13 crt/host_defines.h)
find_nvidia_header(cuda_13_includes nvidia-cuda-cccl cu13 nv/target)
find_nvidia_header(cuda_13_includes nvidia-cublas cu13 cublasLt.h)
find_nvidia_header(cuda_13_includes nvidia-nvml-dev cu13 nvml.h)
find_nvidia_header(cuda_13_includes nvidia-cudnn-cu13 cudnn cudnn.h)
find_nvidia_header(cuda_13_includes nvidia-nccl-cu13 nccl nccl.h)
find_nvidia_header(cuda_12_includes nvidia-cuda-runtime-cu12 cuda_runtime cuda_runtime_api.h)
find_nvidia_header(cuda_12_includes nvidia-cuda-crt cu13 crt/host_defines.h)

# Each double has the file name of the library that it stands in for, in a folder of its own.
function(rankmem_double folder file source)
  add_library(double_${folder} SHARED ${source})
  target_link_libraries(double_${folder} PRIVATE rankmem_nccl_header rankmem_options)
  set_target_properties(double_${folder} PROPERTIES
    PREFIX "" OUTPUT_NAME ${file} SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/doubles/${folder})
endfunction()

rankmem_double(cuda libcuda.so.1 cuda_driver.cc)
rankmem_double(nvml libnvidia-ml.so.1 nvml.cc)
rankmem_double(old_nccl libnccl.so.2 nccl.cc)
rankmem_double(nccl libnccl.so.2 nccl.cc)
target_compile_definitions(double_nccl PRIVATE WITH_STATISTICS)

file(GLOB nvml_header ${Python_SITELIB}/nvidia/*/include/nvml.h)
list(TRANSFORM nvml_header REPLACE /nvml.h$ "")
target_include_directories(double_nvml SYSTEM PRIVATE ${nvml_header})

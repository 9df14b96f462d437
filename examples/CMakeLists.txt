if(RANKMEM_CLIENT)
  rankmem_executable(data_parallel SOURCES data_parallel.cc LINK rankmem::client)
endif()

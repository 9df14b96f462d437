include(Torch)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The part that needs only a hash map and a counter from torch's headers.
rankmem_library(recorder
  SOURCES dictionary.cc frame_sites.cc name_limiter.cc outbox.cc recorder.cc trace_policy.cc
  LINK rankmem_ring)
target_include_directories(rankmem_recorder SYSTEM PUBLIC ${torch_includes})

rankmem_library(probe
  SOURCES cpu_hook.cc graph_watch.cc nccl_memory.cc observer.cc probe.cc relay_process.cc
          scope_hooks.cc site_finder.cc tensor_memory.cc
  LINK rankmem_recorder rankmem_torch Threads::Threads ${CMAKE_DL_LIBS})
if(TARGET rankmem_torch_cuda)
  target_sources(rankmem_probe PRIVATE cuda_contexts.cc cuda_hook.cc cuda_translation.cc)
  target_link_libraries(rankmem_probe PUBLIC rankmem_torch_cuda)
else()
  target_sources(rankmem_probe PRIVATE cuda_absent.cc)
endif()

if(TARGET rankmem_nccl_header)
  target_link_libraries(rankmem_probe PRIVATE rankmem_nccl_header)
endif()

rankmem_library(client SOURCES client.cc LINK rankmem_probe)
target_include_directories(rankmem_client PUBLIC include)
add_library(rankmem::client ALIAS rankmem_client)

# The Python package compiles its own probe. This target puts that one's other files before the
# compiler's warnings and the linter.
if(RANKMEM_TESTS)
  rankmem_library(python_probe
    SOURCES cuda_absent.cc python_api.cc python_interpreter.cc
    LINK rankmem_probe Python::Module)
endif()

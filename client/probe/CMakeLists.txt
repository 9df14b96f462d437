include(Torch)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The part that needs only a hash map and a counter from torch's headers.
rankmem_library(recorder
  SOURCES core/dictionary.cc core/frame_sites.cc core/name_limiter.cc core/ring_writer.cc core/recorder.cc core/trace_policy.cc
  LINK rankmem_ring)
target_include_directories(rankmem_recorder SYSTEM PUBLIC ${torch_includes})

rankmem_library(probe
  SOURCES devices/cpu_hook.cc torch/graph_watch.cc devices/nccl_memory.cc core/tracker.cc torch/probe.cc core/relay_process.cc
          torch/scope_hooks.cc core/site_finder.cc torch/tensor_memory.cc
  LINK rankmem_recorder rankmem_torch Threads::Threads ${CMAKE_DL_LIBS})
if(TARGET rankmem_torch_cuda)
  target_sources(rankmem_probe PRIVATE devices/cuda_contexts.cc devices/cuda_hook.cc devices/cuda_translation.cc)
  target_link_libraries(rankmem_probe PUBLIC rankmem_torch_cuda)
else()
  target_sources(rankmem_probe PRIVATE devices/cuda_absent.cc)
endif()

if(TARGET rankmem_nccl_header)
  target_link_libraries(rankmem_probe PRIVATE rankmem_nccl_header)
endif()

rankmem_library(client SOURCES torch/client.cc LINK rankmem_probe)
target_include_directories(rankmem_client PUBLIC include)
add_library(rankmem::client ALIAS rankmem_client)

# The Python package compiles its own probe. This target puts that one's other files before the
# compiler's warnings and the linter.
if(RANKMEM_TESTS)
  rankmem_library(python_probe
    SOURCES devices/cuda_absent.cc cpython/python_api.cc cpython/python_interpreter.cc
    LINK rankmem_probe Python::Module)
endif()

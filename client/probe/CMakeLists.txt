set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The core has neither torch's nor Python's headers on its include path.
rankmem_library(probe_core
  SOURCES core/census_trigger.cc core/dictionary.cc core/frame_sites.cc core/layout_recorder.cc
          core/name_limiter.cc
          core/recorder.cc core/relay_process.cc core/replayed_graphs.cc core/ring_writer.cc
          core/session.cc core/site_finder.cc core/tensor_names.cc core/trace_policy.cc
          core/tracker.cc
  LINK rankmem_ring Threads::Threads)

if(NOT RANKMEM_CLIENT)
  set_target_properties(rankmem_probe_core PROPERTIES EXCLUDE_FROM_ALL ON)  # only tests need it
  return()
endif()

include(Torch)

rankmem_library(probe_devices
  SOURCES devices/cpu_hook.cc devices/nccl_memory.cc
  LINK rankmem_probe_core rankmem_torch ${CMAKE_DL_LIBS})
if(TARGET rankmem_torch_cuda)
  target_sources(rankmem_probe_devices
    PRIVATE devices/cuda_contexts.cc devices/cuda_failures.cc devices/cuda_hook.cc
            devices/cuda_translation.cc)
  target_link_libraries(rankmem_probe_devices PUBLIC rankmem_nvml rankmem_torch_cuda)
else()
  target_sources(rankmem_probe_devices PRIVATE devices/cuda_absent.cc)
endif()
if(TARGET rankmem_nccl_header)
  target_link_libraries(rankmem_probe_devices PRIVATE rankmem_nccl_header)
endif()

rankmem_library(probe_torch
  SOURCES torch/annotation_hook.cc torch/autograd_node.cc torch/backward_pass.cc
          torch/graph_watch.cc torch/held_memory.cc torch/operator_hook.cc torch/probe.cc
          torch/tensor_memory.cc torch/unseen_storages.cc
  LINK rankmem_probe_devices)

rankmem_library(client SOURCES torch/client.cc LINK rankmem_probe_torch)
target_include_directories(rankmem_client PUBLIC include)
add_library(rankmem::client ALIAS rankmem_client)

# The Python package compiles its own probe. Nothing links this target: it lets the compiler's
# warnings and the linter see the files that only that probe has.
if(RANKMEM_TESTS)
  rankmem_library(probe_cpython
    SOURCES cpython/census_api.cc cpython/holders.cc cpython/naming_api.cc cpython/object_walk.cc
            cpython/python_api.cc cpython/python_interpreter.cc cpython/storage_hooks.cc
            devices/cuda_absent.cc
    LINK rankmem_probe_torch Python::Module)
endif()

rankmem_library(ring SOURCES ring/ring.cc)
rankmem_library(nvml SOURCES nvml/nvml.cc LINK ${CMAKE_DL_LIBS})
set_target_properties(rankmem_nvml rankmem_ring PROPERTIES POSITION_INDEPENDENT_CODE ON)

# The part of the transport that needs no gRPC.
rankmem_library(transport
  SOURCES transport/quoting.cc transport/repeat_encoder.cc transport/security.cc
          transport/settings.cc
  LINK rankmem_wire)

rankmem_library(channel
  SOURCES transport/channel.cc
  LINK rankmem_services rankmem_transport)

rankmem_library(send_queue
  SOURCES relay/acknowledged_state.cc relay/send_queue.cc relay/spool.cc
  LINK rankmem_wire Threads::Threads)

rankmem_library(sampler
  SOURCES relay/exit_watch.cc relay/host_memory.cc relay/sampler.cc
  LINK rankmem_nvml rankmem_wire Threads::Threads)

rankmem_library(relay
  SOURCES relay/batcher.cc relay/connection.cc relay/destination.cc relay/detail_reader.cc
          relay/handover.cc relay/identity.cc relay/relay.cc relay/unsent.cc relay/uplink.cc
  LINK rankmem_channel rankmem_ring rankmem_sampler rankmem_send_queue absl::random_random
       absl::synchronization absl::time)

add_subdirectory(probe)
add_subdirectory(simulator)

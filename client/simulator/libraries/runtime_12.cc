// This file has the functions of CUDA 12's runtime that CUDA 13 has dropped or changed, and is
// compiled with CUDA 12's headers. Each has another symbol than its successor, so one library
// serves both.

#include <cuda_runtime_api.h>

#include "client/simulator/gpu/streams.h"
#include "client/simulator/libraries/properties.h"

static_assert(CUDART_VERSION / 1000 == 12);

namespace rankmem::simulator {
namespace {

// A type of its own, since the other files know another `cudaDeviceProp` by the same name.
struct Properties12 : cudaDeviceProp {};

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceProperties_v2(cudaDeviceProp* properties, int device) {
  if (!IsDevice(device)) return cudaErrorInvalidDevice;
  Properties12 filled;
  FillProperties(filled, device);
  std::memcpy(properties, &filled, sizeof(filled));
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, result);
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                        unsigned long long* id, cudaGraph_t* graph,
                                        const cudaGraphNode_t** dependencies,
                                        size_t* dependency_count) {
  if (id) *id = CaptureId(stream);
  if (graph) *graph = static_cast<cudaGraph_t>(PointerTo(CaptureId(stream)));
  if (dependencies) *dependencies = nullptr;
  if (dependency_count) *dependency_count = 0;
  return cudaStreamIsCapturing(stream, status);
}

}  // extern "C"
}  // namespace rankmem::simulator

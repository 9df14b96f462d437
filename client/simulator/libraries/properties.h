// These functions answer the questions that programs ask CUDA's runtime and driver about a
// simulated GPU and its kernels. The answers follow from the job's GPU model and never change, so
// any thread may ask.
#pragma once

#include <algorithm>
#include <cstring>

#include "client/simulator/gpu/devices.h"
#include "client/simulator/job/settings.h"

namespace rankmem::simulator {

// Returns the version of CUDA that the simulated driver supports. A driver also serves every older
// runtime.
int DriverVersion();

// `attribute` is a `cudaDeviceAttr` or a `CUdevice_attribute`; the two are numbered alike.
int DeviceAttribute(int attribute, int device);

// Every kernel is taken to be small enough for any launch.
inline constexpr int kMaxThreadsPerBlock = 1024;
inline constexpr int kRegistersPerThread = 32;
int ActiveBlocksPerMultiprocessor(int threads_per_block);

inline constexpr int kSharedBytesPerBlock = 48 * 1024;
inline constexpr int kRegistersPerMultiprocessor = 64 * 1024;
inline constexpr int kMemoryBusBits = 5120;

// A kernel that asks for it can have all of a multiprocessor's shared memory but one KiB.
inline int MostSharedBytesPerBlock() {
  return (JobSettings().model->shared_kibibytes_per_multiprocessor - 1) * 1024;
}

// `Properties` is `cudaDeviceProp`, whose layout differs between CUDA 12 and CUDA 13.
template <typename Properties>
void FillProperties(Properties& properties, int device) {
  const GpuModel& model = *JobSettings().model;
  properties = {};
  GpuName().copy(properties.name, sizeof(properties.name) - 1);
  std::ranges::copy(GpuUuid(GpuOf(device)), properties.uuid.bytes);
  properties.pciBusID = PciBus(GpuOf(device));
  properties.totalGlobalMem = JobSettings().capacity_bytes;
  properties.major = model.compute_capability / 10;
  properties.minor = model.compute_capability % 10;
  properties.multiProcessorCount = model.multiprocessors;
  properties.maxThreadsPerMultiProcessor = model.threads_per_multiprocessor;
  properties.maxBlocksPerMultiProcessor = model.blocks_per_multiprocessor;
  properties.sharedMemPerMultiprocessor = model.shared_kibibytes_per_multiprocessor * size_t{1024};
  properties.sharedMemPerBlockOptin = MostSharedBytesPerBlock();
  properties.l2CacheSize = static_cast<int>(model.l2_cache_mebibytes * kMebibyte);
  properties.clusterLaunch = model.compute_capability >= 90;

  properties.warpSize = 32;
  properties.maxThreadsPerBlock = kMaxThreadsPerBlock;
  std::ranges::copy(std::array{kMaxThreadsPerBlock, kMaxThreadsPerBlock, 64},
                    properties.maxThreadsDim);
  std::ranges::copy(std::array{INT32_MAX, 65535, 65535}, properties.maxGridSize);
  properties.sharedMemPerBlock = kSharedBytesPerBlock;
  properties.reservedSharedMemPerBlock = 1024;
  properties.regsPerBlock = properties.regsPerMultiprocessor = kRegistersPerMultiprocessor;
  properties.totalConstMem = 65536;
  properties.memoryBusWidth = kMemoryBusBits;
  properties.canMapHostMemory = properties.concurrentKernels = properties.cooperativeLaunch = 1;
  properties.hostRegisterSupported = properties.memoryPoolsSupported = 1;
  properties.streamPrioritiesSupported = properties.unifiedAddressing = 1;
}

}  // namespace rankmem::simulator

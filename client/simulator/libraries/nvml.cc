// This file simulates libnvidia-ml, which sees all of the job's GPUs and processes, whatever
// CUDA_VISIBLE_DEVICES says.

#define NVML_NO_UNVERSIONED_FUNC_DEFS  // torch calls the first version of some functions
#include <nvml.h>
#include <strings.h>

#include <cstdio>
#include <string>
#include <utility>

#include "client/simulator/gpu/devices.h"
#include "client/simulator/gpu/usage_table.h"
#include "client/simulator/job/settings.h"
#include "client/simulator/libraries/handles.h"
#include "client/simulator/libraries/properties.h"

namespace rankmem::simulator {
namespace {

template <typename Predicate>
nvmlReturn_t FindGpu(nvmlDevice_t* handle, Predicate is_wanted) {
  for (int gpu = 0; gpu < JobSettings().gpus; ++gpu) {
    if (!is_wanted(gpu)) continue;
    *handle = HandleOfDevice<nvmlDevice_t>(gpu);
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t CopyText(const std::string& text, char* buffer, unsigned capacity) {
  std::snprintf(buffer, capacity, "%s", text.c_str());
  return text.size() < capacity ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

template <typename Memory>
nvmlReturn_t ReadMemory(nvmlDevice_t gpu, Memory& memory) {
  memory.total = JobSettings().capacity_bytes;
  memory.used = UsedBytes(DeviceOfHandle(gpu));
  memory.free = memory.total - memory.used;
  return NVML_SUCCESS;
}

// `count` has the room in `processes` on entry, and the number of processes on return.
template <typename Process>
nvmlReturn_t ListProcesses(nvmlDevice_t gpu, unsigned* count, Process* processes) {
  const std::vector<ProcessMemory> rows = ProcessesOn(DeviceOfHandle(gpu));
  const bool fits = rows.size() <= *count;
  *count = rows.size();
  if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (size_t index = 0; index < rows.size(); ++index) {
    processes[index] = {};
    processes[index].pid = rows[index].process;
    processes[index].usedGpuMemory = rows[index].bytes;
  }
  return NVML_SUCCESS;
}

}  // namespace

extern "C" {

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_NOT_SUPPORTED ? "Not Supported" : "The simulated NVML has refused";
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = DriverVersion();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned capacity) {
  return CopyText("580.0.0", version, capacity);  // the first that supports CUDA 13
}

// Finding a GPU

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = JobSettings().gpus;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* handle) {
  return FindGpu(handle, [&](int gpu) { return std::cmp_equal(gpu, index); });
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* handle) {
  return FindGpu(handle, [&](int gpu) { return GpuUuidText(gpu) == uuid; });
}

// The address's first part, the domain, may have four digits or eight.
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* address, nvmlDevice_t* handle) {
  return FindGpu(handle, [&](int gpu) {
    return strcasecmp(address, PciAddress(gpu).c_str()) == 0 ||
           strcasecmp(address, ("0000" + PciAddress(gpu)).c_str()) == 0;
  });
}

// Asking about one

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t gpu, unsigned* index) {
  *index = DeviceOfHandle(gpu);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t /*gpu*/, char* name, unsigned capacity) {
  return CopyText(GpuName(), name, capacity);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t gpu, char* uuid, unsigned capacity) {
  return CopyText(GpuUuidText(DeviceOfHandle(gpu)), uuid, capacity);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t /*gpu*/, int* major, int* minor) {
  *major = JobSettings().model->compute_capability / 10;
  *minor = JobSettings().model->compute_capability % 10;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t gpu, nvmlMemory_t* memory) {
  return ReadMemory(gpu, *memory);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t gpu, nvmlMemory_v2_t* memory) {
  memory->reserved = 0;
  return ReadMemory(gpu, *memory);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t gpu, unsigned* count,
                                                  nvmlProcessInfo_v1_t* processes) {
  return ListProcesses(gpu, count, processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  return ListProcesses(gpu, count, processes);
}

// The GPUs have no NVLink, and are part of no fabric.

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t /*gpu*/, unsigned /*link*/,
                                                 nvmlIntNvLinkDeviceType_t* /*type*/) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t /*gpu*/, nvmlGpuFabricInfoV_t* fabric) {
  fabric->state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

}  // extern "C"
}  // namespace rankmem::simulator

// Stands in for libnvidia-ml.so.1, with NVIDIA's own declarations. The GPU whose UUID is made of
// the byte n has 1,000 n MiB. DOUBLE_NVML_FILE names a file with the MiB in use, and then a process
// id and its bytes for each process.

#include <nvml.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming)
  uint64_t mebibytes = 0;
};

namespace {

std::ifstream Figures() { return std::ifstream(std::getenv("DOUBLE_NVML_FILE")); }

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  return std::getenv("DOUBLE_NVML_FILE") ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  static nvmlDevice_st found;
  for (const char digit : {'1', '2'}) {
    std::string name = "GPU-0#0#0#0#-0#0#-0#0#-0#0#-0#0#0#0#0#0#";
    std::ranges::replace(name, '#', digit);
    if (name != uuid) continue;
    found.mebibytes = uint64_t{1000} * (digit - '0');
    *device = &found;
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  uint64_t used_mebibytes = 0;
  if (!(Figures() >> used_mebibytes)) return NVML_ERROR_UNKNOWN;
  memory->total = device->mebibytes << 20U;
  memory->used = used_mebibytes << 20U;
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t /*device*/, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  std::ifstream figures = Figures();
  uint64_t used_mebibytes = 0;
  figures >> used_mebibytes;
  unsigned listed = 0;
  for (nvmlProcessInfo_t info{}; figures >> info.pid >> info.usedGpuMemory;
       infos[listed++] = info) {
    if (listed == *count) return NVML_ERROR_INSUFFICIENT_SIZE;
  }
  *count = listed;
  return NVML_SUCCESS;
}

#include "client/probe/devices/cuda_contexts.h"

#include <cuda.h>

#include <bit>

#include "client/probe/core/session.h"
#include "client/probe/devices/loaded_library.h"

namespace rankmem::probe {

void ReportCudaContexts() {
  static const LoadedLibrary driver("libcuda.so.1");
  static const auto get_device = driver.Find<decltype(cuDeviceGet)>("cuDeviceGet");
  static const auto get_state =
      driver.Find<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  static const auto get_uuid = driver.Find<decltype(cuDeviceGetUuid)>("cuDeviceGetUuid_v2");
  if (!get_device || !get_state || !get_uuid) return;

  CUdevice device = 0;
  for (int index = 0; get_device(&device, index) == CUDA_SUCCESS; ++index) {
    unsigned flags = 0;
    int active = 0;
    CUuuid uuid{};
    if (get_state(device, &flags, &active) != CUDA_SUCCESS || active == 0 ||
        get_uuid(&uuid, device) != CUDA_SUCCESS) {
      continue;
    }
    Report({.device = ring::CudaDevice(index),
            .gauge = ring::Gauge::kUuid,
            .uuid = std::bit_cast<std::array<uint8_t, sizeof(uuid)>>(uuid)});
  }
}

}  // namespace rankmem::probe

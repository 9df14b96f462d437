// Stands in for libcuda.so.1. DOUBLE_DEVICES lists the GPUs in CUDA's order, each as the byte that
// its UUID is made of, and DOUBLE_CONTEXTS the positions of those that have a context.

#include <cuda.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace {

std::string_view Digits(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

}  // namespace

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal < std::ssize(Digits("DOUBLE_DEVICES")) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active) {
  *flags = 0;
  *active = static_cast<int>(std::ranges::count(Digits("DOUBLE_CONTEXTS"), '0' + dev));
  return CUDA_SUCCESS;
}

extern "C" CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice dev) {
  std::ranges::fill(uuid->bytes, Digits("DOUBLE_DEVICES")[dev] - '0');
  return CUDA_SUCCESS;
}

// This file simulates libcuda, the CUDA driver. torch uses it for expandable segments, and Triton
// for its kernels.

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "client/simulator/gpu/devices.h"
#include "client/simulator/gpu/memory.h"
#include "client/simulator/gpu/streams.h"
#include "client/simulator/gpu/values.h"
#include "client/simulator/job/warnings.h"
#include "client/simulator/libraries/handles.h"
#include "client/simulator/libraries/properties.h"

namespace rankmem::simulator {
namespace {

// A handle from `cuMemCreate` points to one of these.
struct PhysicalMemory {
  int device;
  uint64_t bytes;
};

CUresult CheckDevice(CUdevice device) {
  return IsDevice(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace

extern "C" {

// Errors and versions

CUresult cuDriverGetVersion(int* version) {
  *version = DriverVersion();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = "the simulated driver has refused";
  if (error == CUDA_ERROR_OUT_OF_MEMORY) *text = "out of memory";
  if (error == CUDA_ERROR_NOT_SUPPORTED) *text = "operation not simulated";
  return CUDA_SUCCESS;
}

// A caller gets the newest version of a function, whichever it asks for.
CUresult cuGetProcAddress(const char* name, void** function, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* result) {
  *function = nullptr;
  for (const char* suffix : {"_v3", "_v2", ""}) {
    if (!*function) *function = dlsym(RTLD_DEFAULT, (std::string(name) + suffix).c_str());
  }
  if (result)
    *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

// NVIDIA's own libraries reach the driver's private functions through this. The compiler, NVRTC,
// does its work without them. Any other caller fails, and its name says more than this function's.
CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  const std::string library =
      std::filesystem::path(caller.dli_fname ? caller.dli_fname : "").filename();
  if (!library.starts_with("libnvrtc") && !library.starts_with("libnvJitLink"))
    WarnNotSimulated("cuGetExportTable for " + library);
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

// Devices

CUresult cuDeviceGetCount(int* count) {
  *count = DeviceCount();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CheckDevice(ordinal);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::snprintf(name, length, "%s", GpuName().c_str());
  return CheckDevice(device);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  if (IsDevice(device)) std::ranges::copy(GpuUuid(GpuOf(device)), uuid->bytes);
  return CheckDevice(device);
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  *bytes = JobSettings().capacity_bytes;
  return CheckDevice(device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (IsDevice(device)) *value = DeviceAttribute(attribute, device);
  return CheckDevice(device);
}

// Contexts. Each device has only its primary one.

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = static_cast<int>(IsDevice(device) && HasContext(device));
  return CheckDevice(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  *context = HandleOfDevice<CUcontext>(device);
  return OpenContext(device) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  const std::optional<int> device = ThreadDevice();
  *context = device ? HandleOfDevice<CUcontext>(*device) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ThreadDevice() = context ? std::optional(DeviceOfHandle(context)) : std::nullopt;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = CurrentDevice();
  return CUDA_SUCCESS;
}

// `cuGetProcAddress` also gives this to callers of the one above, so `context` may be garbage.
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext /*context*/) {
  return cuCtxGetDevice(device);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status =
      CaptureId(stream) == 0 ? CU_STREAM_CAPTURE_STATUS_NONE : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

// Expandable segments: addresses and memory are taken apart from each other.

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *bytes = kPageBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*wish*/, unsigned long long /*flags*/) {
  *address = ReserveAddresses(CurrentDevice(), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t /*bytes*/) {
  return Free(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    WarnNotSimulated("cuMemCreate on the host");
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!TakeMemory(properties->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = AddressOf(new PhysicalMemory{properties->location.id, bytes});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto* memory = static_cast<PhysicalMemory*>(PointerTo(handle));
  ReturnMemory(memory->device, memory->bytes);
  delete memory;
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  ForgetValues(address, bytes);
  return CUDA_SUCCESS;
}

// Kernels

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const std::optional<int> device = DeviceOf(address);
  if (!device && !IsPinned(PointerTo(address))) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      *static_cast<CUdeviceptr*>(value) = address;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *static_cast<CUmemorytype*>(value) = device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *static_cast<int*>(value) = device.value_or(CurrentDevice());
      return CUDA_SUCCESS;
    default:
      WarnNotSimulated("the pointer attribute " + std::to_string(attribute));
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  for (unsigned index = 0; index < count; ++index) {
    const CUresult result = cuPointerGetAttribute(values[index], attributes[index], address);
    if (result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction /*kernel*/) {
  *value = 0;  // the others are amounts of memory that the kernel needs
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = kMaxThreadsPerBlock;
  if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = kRegistersPerThread;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction /*kernel*/,
                                                     int threads, size_t /*shared_bytes*/) {
  *blocks = ActiveBlocksPerMultiprocessor(threads);
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace rankmem::simulator

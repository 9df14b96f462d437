// This file simulates libcudart, the CUDA runtime. runtime_12.cc adds the functions that only CUDA
// 12 has.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdio>
#include <utility>

#include "client/simulator/gpu/devices.h"
#include "client/simulator/gpu/memory.h"
#include "client/simulator/gpu/streams.h"
#include "client/simulator/gpu/usage_table.h"
#include "client/simulator/gpu/values.h"
#include "client/simulator/job/warnings.h"
#include "client/simulator/libraries/handles.h"
#include "client/simulator/libraries/properties.h"

// The functions below have C linkage, so their names are global in spite of the namespace.
namespace rankmem::simulator {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

cudaError_t Fail(cudaError_t error) { return last_error = error; }

cudaError_t FailUnless(bool success, cudaError_t error) {
  return success ? cudaSuccess : Fail(error);
}

cudaError_t UseDevice() {
  if (DeviceCount() == 0) return Fail(cudaErrorNoDevice);
  return FailUnless(UseCurrentDevice(), cudaErrorMemoryAllocation);
}

cudaError_t AllocateWith(decltype(Allocate) allocate, void** pointer, size_t bytes) {
  if (const cudaError_t error = UseDevice(); error != cudaSuccess) return error;
  const std::optional<Address> address = bytes == 0 ? 0 : allocate(CurrentDevice(), bytes);
  if (address) *pointer = PointerTo(*address);
  return FailUnless(address.has_value(), cudaErrorMemoryAllocation);
}

// The error for a wait that ends because another rank has.
constexpr cudaError_t kPeerIsGone = cudaErrorLaunchFailure;

cudaError_t Answer(Progress progress) {
  if (progress == Progress::kPending) return cudaErrorNotReady;
  return FailUnless(progress == Progress::kDone, kPeerIsGone);
}

struct ErrorText {
  const char* name;
  const char* description;
};

// Programs match some of these descriptions, so those are the real runtime's.
ErrorText TextOf(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return {"cudaSuccess", "no error"};
    case cudaErrorMemoryAllocation:
      return {"cudaErrorMemoryAllocation", "out of memory"};
    case cudaErrorInvalidDevice:
      return {"cudaErrorInvalidDevice", "invalid device ordinal"};
    case cudaErrorNoDevice:
      return {"cudaErrorNoDevice", "no CUDA-capable device is detected"};
    case cudaErrorNotReady:
      return {"cudaErrorNotReady", "device not ready"};
    case cudaErrorStreamCaptureUnsupported:
      return {"cudaErrorStreamCaptureUnsupported",
              "operation not permitted when stream is capturing"};
    case cudaErrorNotSupported:
      return {"cudaErrorNotSupported", "operation not simulated"};
    case kPeerIsGone:
      return {"cudaErrorLaunchFailure", "another rank of a simulated NCCL operation has ended"};
    default:
      return {"cudaErrorInvalidValue", "the simulated GPU cannot do this in its present state"};
  }
}

}  // namespace

extern "C" {

// Errors and versions

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) { return TextOf(error).name; }

const char* cudaGetErrorString(cudaError_t error) { return TextOf(error).description; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = DriverVersion();
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* result) {
  cuGetProcAddress(name, function, static_cast<int>(version), flags, nullptr);
  if (result)
    *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

// Devices

cudaError_t cudaGetDeviceCount(int* count) {
  *count = DeviceCount();
  return FailUnless(*count > 0, cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* device) {
  *device = CurrentDevice();
  return FailUnless(DeviceCount() > 0, cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int device) {
  if (!IsDevice(device)) return Fail(cudaErrorInvalidDevice);
  ThreadDevice() = device;
  return UseDevice();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!IsDevice(device)) return Fail(cudaErrorInvalidDevice);
  FillProperties(*properties, device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (!IsDevice(device)) return Fail(cudaErrorInvalidDevice);
  *value = DeviceAttribute(attribute, device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  if (!IsDevice(device)) return Fail(cudaErrorInvalidDevice);
  std::snprintf(text, length, "%s", PciAddress(GpuOf(device)).c_str());
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  *can_access = static_cast<int>(device != peer);
  return FailUnless(IsDevice(device) && IsDevice(peer), cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceSynchronize() {
  if (const cudaError_t error = UseDevice(); error != cudaSuccess) return error;
  return FailUnless(SynchronizeDevice(CurrentDevice()), kPeerIsGone);
}

// Device memory

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  if (const cudaError_t error = UseDevice(); error != cudaSuccess) return error;
  *total = JobSettings().capacity_bytes;
  *free = *total - UsedBytes(GpuOf(CurrentDevice()));
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return AllocateWith(Allocate, pointer, bytes);
}

cudaError_t cudaFree(void* pointer) {
  if (!pointer) return UseDevice();  // the customary way to make a context
  SynchronizeDevice(DeviceOf(AddressOf(pointer)).value_or(0));
  return cudaFreeAsync(pointer, nullptr);
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t /*stream*/) {
  return AllocateWith(AllocateFromPool, pointer, bytes);
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t /*stream*/) {
  return FailUnless(pointer == nullptr || Free(AddressOf(pointer)), cudaErrorInvalidValue);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  *pool = HandleOfDevice<cudaMemPool_t>(device);
  return FailUnless(IsDevice(device), cudaErrorInvalidDevice);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  const bool is_peak =
      attribute == cudaMemPoolAttrUsedMemHigh || attribute == cudaMemPoolAttrReservedMemHigh;
  const bool is_reserve =
      attribute == cudaMemPoolAttrReservedMemCurrent || attribute == cudaMemPoolAttrReservedMemHigh;
  if (!is_peak && !is_reserve && attribute != cudaMemPoolAttrUsedMemCurrent) {
    WarnNotSimulated("cudaMemPoolGetAttribute for a pool's settings");
    return Fail(cudaErrorNotSupported);
  }
  const PoolUsage usage = UsageOfPool(DeviceOfHandle(pool));
  const uint64_t used_bytes = is_peak ? usage.peak_used_bytes : usage.used_bytes;
  *static_cast<uint64_t*>(value) = is_reserve ? ReservedByPool(used_bytes) : used_bytes;
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute,
                                    void* /*value*/) {
  if (attribute == cudaMemPoolAttrUsedMemHigh) ResetPeakOfPool(DeviceOfHandle(pool));
  return cudaSuccess;
}

// What a captured `cudaMallocAsync` takes is counted in the device's pool.
cudaError_t cudaDeviceGetGraphMemAttribute(int /*device*/, cudaGraphMemAttributeType /*attribute*/,
                                           void* value) {
  *static_cast<uint64_t*>(value) = 0;
  return cudaSuccess;
}

// Pinned memory is ordinary memory here, which takes RAM only where it is written.

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  void* memory = mmap(nullptr, std::max<size_t>(bytes, 1), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return Fail(cudaErrorMemoryAllocation);
  *pointer = memory;
  return cudaHostRegister(memory, std::max<size_t>(bytes, 1), flags);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void* pointer) {
  if (const std::optional<uint64_t> bytes = Unpin(pointer)) munmap(pointer, *bytes);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  Pin(pointer, bytes);
  return UseDevice();
}

cudaError_t cudaHostUnregister(void* pointer) {
  return FailUnless(Unpin(pointer).has_value(), cudaErrorHostMemoryNotRegistered);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  // CUDA 12's structure ends after these four fields, so the rest is left alone.
  const std::optional<int> device = DeviceOf(AddressOf(pointer));
  const bool is_pinned = !device && IsPinned(pointer);
  attributes->type = is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  if (device) attributes->type = cudaMemoryTypeDevice;
  attributes->device = device.value_or(CurrentDevice());
  attributes->devicePointer = device || is_pinned ? PointerTo(AddressOf(pointer)) : nullptr;
  attributes->hostPointer = device ? nullptr : PointerTo(AddressOf(pointer));
  return cudaSuccess;
}

// Copies. One that is being captured happens only in a replay, which counts as a kernel.

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes,
                            cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  const bool is_captured = CaptureId(stream) != 0;
  if (is_captured) LaunchKernel();  // so that a captured read is counted as blind
  CopyMemory(destination, source, bytes);
  if (is_captured) LaunchKernel();
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(destination, source, bytes, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void* destination, int /*destination_device*/, const void* source,
                                int /*source_device*/, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemcpy2DAsync(void* destination, size_t destination_pitch, const void* source,
                              size_t source_pitch, size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  if (DeviceOf(AddressOf(destination))) {  // there may be millions of rows
    ForgetValues(AddressOf(destination), destination_pitch * height);
    return cudaSuccess;
  }
  for (size_t row = 0; row < height; ++row) {
    cudaMemcpyAsync(PointerTo(AddressOf(destination) + row * destination_pitch),
                    PointerTo(AddressOf(source) + row * source_pitch), width, kind, stream);
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* destination, int byte, size_t bytes, cudaStream_t stream) {
  SetMemory(destination, static_cast<char>(byte), bytes);
  if (CaptureId(stream) != 0) LaunchKernel();
  return cudaSuccess;
}

cudaError_t cudaMemset(void* destination, int byte, size_t bytes) {
  return cudaMemsetAsync(destination, byte, bytes, nullptr);
}

// Streams

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int priority) {
  *stream = CreateStream(priority);
  return UseDevice();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithPriority(stream, cudaStreamDefault, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  DestroyStream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = PriorityOf(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return Answer(ProgressOf(stream)); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (CaptureId(stream) != 0) return Fail(cudaErrorStreamCaptureUnsupported);
  return FailUnless(Synchronize(stream), kPeerIsGone);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  WaitForEvent(stream, event);
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  if (CaptureId(stream) != 0) {
    WarnNotSimulated("cudaLaunchHostFunc within a CUDA graph");
    return Fail(cudaErrorNotSupported);
  }
  function(argument);
  return cudaSuccess;
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                  void* argument, unsigned /*flags*/) {
  callback(stream, cudaSuccess, argument);
  return cudaSuccess;
}

// Events

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = CreateEvent();
  return UseDevice();
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  DestroyEvent(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  RecordEvent(event, stream);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return Answer(ProgressOf(event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return FailUnless(Synchronize(event), kPeerIsGone);
}

// Autotuners divide by this time, and repeat a trial the less often, the longer it is.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t /*start*/, cudaEvent_t /*end*/) {
  *milliseconds = 10;
  return cudaSuccess;
}

// Graphs. The memory of a graph is torch's own, so a graph is only a handle.
// user_objects.cc has the functions that instantiate and destroy one.

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (CaptureId(stream) != 0) return Fail(cudaErrorIllegalState);
  BeginCapture(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = static_cast<cudaGraph_t>(PointerTo(CaptureId(stream)));
  EndCapture(stream);
  return FailUnless(*graph != nullptr, cudaErrorIllegalState);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* dependency_count) {
  const uint64_t capture = CaptureId(stream);
  *status = capture == 0 ? cudaStreamCaptureStatusNone : cudaStreamCaptureStatusActive;
  if (id) *id = capture;
  if (graph) *graph = static_cast<cudaGraph_t>(PointerTo(capture));
  if (dependencies) *dependencies = nullptr;
  if (edges) *edges = nullptr;
  if (dependency_count) *dependency_count = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  std::swap(*mode, current);
  return cudaSuccess;
}

// Every graph has one node, since torch warns of an empty one.
cudaError_t cudaGraphGetNodes(cudaGraph_t /*graph*/, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes && *count > 0) nodes[0] = static_cast<cudaGraphNode_t>(NewHandle());
  *count = 1;
  return cudaSuccess;
}

// Kernels. without_behaviour.txt has the functions that launch one.

// CUB chooses its tuning by these, and so the size of its scratch tensors.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  // The structure grows with CUDA's version, and the caller's may be the shortest.
  std::memset(attributes, 0, offsetof(cudaFuncAttributes, preferredShmemCarveout));
  attributes->maxThreadsPerBlock = kMaxThreadsPerBlock;
  attributes->numRegs = kRegistersPerThread;
  // torch has no kernels for 8.9, so such a GPU runs those for 8.6. CUB refuses any other answer.
  const int capability = JobSettings().model->compute_capability;
  attributes->ptxVersion = attributes->binaryVersion = capability == 89 ? 86 : capability;
  attributes->maxDynamicSharedSizeBytes = MostSharedBytesPerBlock();
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*kernel*/,
                                                          int threads, size_t /*shared_bytes*/) {
  *blocks = ActiveBlocksPerMultiprocessor(threads);
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

// nvcc generates the calls of the following, whose declarations only it can compile.
// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage)

void** __cudaRegisterFatBinary(void* /*code*/) {
  static void* module = nullptr;
  return &module;
}

// A launch is the pair of these two, and then a call that uses nothing of what they pass on.
unsigned __cudaPushCallConfiguration(dim3 /*grid*/, dim3 /*block*/, size_t /*shared_bytes*/,
                                     cudaStream_t /*stream*/) {
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  *grid = *block = dim3();
  *shared_bytes = 0;
  *static_cast<cudaStream_t*>(stream) = nullptr;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* /*function*/) {
  *kernel = static_cast<cudaKernel_t>(NewHandle());
  return cudaSuccess;
}

// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage)

}  // extern "C"
}  // namespace rankmem::simulator

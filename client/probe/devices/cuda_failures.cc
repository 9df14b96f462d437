#include "client/probe/devices/cuda_failures.h"

#include <c10/cuda/CUDAFunctions.h>
#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "client/nvml/nvml.h"
#include "client/probe/core/session.h"
#include "client/probe/devices/cuda_translation.h"
#include "client/probe/devices/loaded_library.h"

namespace rankmem::probe {
namespace {

using ring::Detail;
using ring::DetailRecord;

// A context or a communicator takes less than this, so a GPU with more free is not what ran out.
constexpr uint64_t kNearlyFullBytes = uint64_t{1} << 30U;

struct GpuState {
  int index = 0;
  uint64_t capacity_bytes = 0;
  bool has_context = false;
  std::optional<nvml::GpuMemory> memory{};

  uint64_t free_bytes() const { return memory ? memory->free_bytes : UINT64_MAX; }
};

// Returns nothing if there is no such device.
std::optional<GpuState> ReadGpuState(int index) {
  static const LoadedLibrary driver("libcuda.so.1");
  static const auto get_device = driver.Find<decltype(cuDeviceGet)>("cuDeviceGet");
  static const auto get_total = driver.Find<decltype(cuDeviceTotalMem)>("cuDeviceTotalMem_v2");
  static const auto get_uuid = driver.Find<decltype(cuDeviceGetUuid)>("cuDeviceGetUuid_v2");
  static const auto get_state =
      driver.Find<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  CUdevice device = 0;
  size_t total = 0;
  CUuuid uuid{};
  unsigned flags = 0;
  int active = 0;
  const bool known = get_device != nullptr && get_total != nullptr && get_uuid != nullptr &&
                     get_state != nullptr && get_device(&device, index) == CUDA_SUCCESS &&
                     get_total(&total, device) == CUDA_SUCCESS &&
                     get_uuid(&uuid, device) == CUDA_SUCCESS &&
                     get_state(device, &flags, &active) == CUDA_SUCCESS;
  if (!known) return std::nullopt;
  const std::string name = nvml::UuidText(std::bit_cast<nvml::Uuid>(uuid));
  return GpuState{index, total, active != 0, nvml::ReadGpuMemory(name)};
}

void AddProcesses(const GpuState& gpu, uint64_t reserved_bytes,
                  std::vector<DetailRecord>& records) {
  if (!gpu.memory) return;
  // A size below the allocator's is that of another process, which has our number on the host.
  const uint64_t own_bytes = gpu.has_context ? gpu.memory->BytesOf(getpid()).value_or(0) : 0;
  if (gpu.has_context && own_bytes <= reserved_bytes) return;
  records.push_back({.detail = Detail::kProcessBytes, .values = {own_bytes}});
  std::vector<nvml::Process> others = gpu.memory->processes;
  std::erase_if(others, [](const nvml::Process& process) { return process.pid == getpid(); });
  std::ranges::sort(others, std::greater(), &nvml::Process::bytes);
  others.resize(std::min(others.size(), DetailRecord::kMaxProcesses));
  for (const auto& [pid, bytes] : others)
    records.push_back(
        {.detail = Detail::kOtherProcess, .values = {static_cast<uint64_t>(pid), bytes}});
}

// Returns what the allocator has reserved.
uint64_t AddAllocator(const GpuState& gpu, std::vector<DetailRecord>& records) {
  cuda_allocator::CUDAAllocator* allocator = cuda_allocator::get();
  if (!gpu.has_context || !allocator || !allocator->initialized()) return 0;
  const auto index = static_cast<c10::DeviceIndex>(gpu.index);
  const auto stats = allocator->getDeviceStats(index);
  records.push_back({.detail = Detail::kActiveBytes,
                     .values = {static_cast<uint64_t>(stats.active_bytes[kAllPools].current)}});
  if (const double fraction = allocator->getMemoryFraction(index); fraction < 1) {
    const double limit_bytes = fraction * static_cast<double>(gpu.capacity_bytes);
    records.push_back(
        {.detail = Detail::kLimitBytes, .values = {static_cast<uint64_t>(limit_bytes)}});
  }
  return stats.reserved_bytes[kAllPools].current;
}

std::vector<DetailRecord> DescribeGpuState(const GpuState& gpu) {
  std::vector<DetailRecord> records = {
      {.detail = Detail::kCapacityBytes, .values = {gpu.capacity_bytes}}};
  uint64_t reserved_bytes = 0;
  try {
    reserved_bytes = AddAllocator(gpu, records);
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): such an allocator has no figures
  }
  AddProcesses(gpu, reserved_bytes, records);
  return records;
}

// An error does not name its GPU. That is the current one, unless that has room and another is
// nearly full. A process that has contexts is taken to have failed in one of them.
std::optional<GpuState> GpuThatRanOut() {
  std::vector<GpuState> gpus;
  while (std::optional<GpuState> gpu = ReadGpuState(static_cast<int>(gpus.size())))
    gpus.push_back(*std::move(gpu));
  c10::DeviceIndex current = 0;
  if (c10::cuda::GetDevice(&current) != cudaSuccess) current = 0;
  if (std::cmp_greater_equal(current, gpus.size())) return std::nullopt;
  GpuState usual = gpus[current];
  if (usual.free_bytes() < kNearlyFullBytes) return usual;
  if (std::ranges::any_of(gpus, &GpuState::has_context))
    std::erase_if(gpus, [](const GpuState& gpu) { return !gpu.has_context; });
  const GpuState fullest = std::ranges::min(gpus, {}, &GpuState::free_bytes);
  return fullest.free_bytes() < kNearlyFullBytes ? fullest : usual;
}

ring::SiteId SiteOfTraceback(std::span<const TracebackFrame> traceback, Dictionary& dictionary) {
  ring::SiteId site = 0;
  for (const TracebackFrame& frame : traceback) {
    site = dictionary.Site({.parent = site,
                            .name = dictionary.Text(frame.function),
                            .file = dictionary.Text(frame.file),
                            .line = frame.line});
  }
  return site;
}

}  // namespace

std::vector<DetailRecord> MeasureFailure(int index) {
  const std::optional<GpuState> gpu = ReadGpuState(index);
  return gpu ? DescribeGpuState(*gpu) : std::vector<DetailRecord>();
}

bool HasRetried(int index) {
  static std::array<std::optional<int64_t>, 256> counts;
  const int64_t count =
      cuda_allocator::getDeviceStats(static_cast<c10::DeviceIndex>(index)).num_alloc_retries;
  return count > std::exchange(counts[ring::CudaDevice(index)], count).value_or(count);
}

void ReportOutsideFailure(std::string_view library, uint64_t bytes,
                          std::span<const TracebackFrame> traceback) {
  const std::optional<GpuState> gpu = GpuThatRanOut();
  if (!gpu) return;
  std::vector<DetailRecord> records = DescribeGpuState(*gpu);
  DetailRecord& name = records.emplace_back(DetailRecord{.detail = Detail::kLibrary});
  name.count = std::min(library.size(), sizeof(name.values));
  std::memcpy(name.values.data(), library.data(), name.count);

  const ring::Device device = ring::CudaDevice(gpu->index);
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    Recorder& recorder = tracker.recorder();
    recorder.Fail({nullptr, bytes, device}, {SiteOfTraceback(traceback, tracker.dictionary())});
    if (gpu->memory) recorder.SetDeviceFree(device, gpu->memory->free_bytes);
    TranslateCudaFailure(device, records, tracker);
  });
}

}  // namespace rankmem::probe

#include "client/relay/sampler.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <map>
#include <thread>

#include "client/nvml/nvml.h"
#include "client/sync/mutex.h"

namespace rankmem::relay {
namespace {

using Clock = std::chrono::steady_clock;

// Steps that reach the relay together share a reading.
constexpr std::chrono::milliseconds kProcessInterval{5};
// Surveys take at most half a percent of a core.
constexpr int kWallTimePerCpuTime = 200;
// Surveys may exceed that rate by this much CPU time, so that each of the first steps has one.
constexpr std::chrono::seconds kCpuTimeAllowance{2};

std::chrono::nanoseconds CpuTimeOfThread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void NoteMemory(const nvml::GpuMemory& memory, pid_t rank, uint64_t reserved_bytes,
                v1::GpuReading& reading) {
  reading.set_capacity_bytes(memory.capacity_bytes);
  if (memory.used_bytes < reserved_bytes) return;  // the allocator has just given some back
  reading.set_outside_allocator_bytes(memory.used_bytes - reserved_bytes);
  // A size below the allocator's is that of another process, which has our number on the host.
  const uint64_t own_bytes = memory.BytesOf(rank).value_or(0);
  if (own_bytes > reserved_bytes && own_bytes <= memory.used_bytes) {
    reading.set_other_processes_bytes(memory.used_bytes - own_bytes);
  } else {
    reading.clear_other_processes_bytes();
  }
}

}  // namespace

// The survey thread may outlive the Sampler, so the two share what both use.
struct Sampler::Shared {
  struct Gpu {
    v1::GpuReading reading;
    uint64_t reserved_bytes = 0;
  };

  explicit Shared(pid_t pid) : rank(pid), host_memory(pid) {}

  Gpu& GpuAt(ring::Device device) RANKMEM_REQUIRES(mutex) {
    Gpu& gpu = gpus[device];
    gpu.reading.set_index(device - 1);
    return gpu;
  }

  // The mutex is never held while the kernel or the driver is asked.
  void Survey() RANKMEM_EXCLUDES(mutex) {
    v1::HostReading fresh;
    std::map<ring::Device, Gpu> known;
    {
      const sync::ScopedLock lock(mutex);
      fresh = host;
      known = gpus;
    }
    host_memory.ReadWorkers(fresh);
    host_memory.ReadLimit(fresh);
    fresh.set_surveys(fresh.surveys() + 1);
    {
      const sync::ScopedLock lock(mutex);
      host = fresh;
    }

    for (const auto& [device, gpu] : known) {
      if (gpu.reading.uuid().empty()) continue;
      const std::optional<nvml::GpuMemory> memory = nvml::ReadGpuMemory(gpu.reading.uuid());
      const sync::ScopedLock lock(mutex);
      if (memory && gpus[device].reserved_bytes == gpu.reserved_bytes)
        NoteMemory(*memory, rank, gpu.reserved_bytes, gpus[device].reading);
    }
  }

  // Waits until `earliest` has passed and a survey is wanted. Returns false if the thread is to
  // end.
  bool AwaitTurn(Clock::time_point earliest) RANKMEM_EXCLUDES(mutex) {
    const sync::ScopedLock lock(mutex);
    while (!stopping && Clock::now() < earliest) changed.wait_until(mutex, earliest);
    while (!stopping && !std::exchange(survey_wanted, false)) changed.wait(mutex);
    return !stopping;
  }

  void Run() {
    for (auto earliest = Clock::now() - kWallTimePerCpuTime * kCpuTimeAllowance;
         AwaitTurn(earliest);) {
      const auto start = Clock::now();
      const auto work_before = CpuTimeOfThread();
      Survey();
      earliest = std::max(earliest, start - kWallTimePerCpuTime * kCpuTimeAllowance) +
                 kWallTimePerCpuTime * (CpuTimeOfThread() - work_before);
    }
  }

  const pid_t rank;
  HostMemory host_memory;  // only Survey uses this

  sync::Mutex mutex;
  std::condition_variable_any changed;
  bool survey_wanted RANKMEM_GUARDED_BY(mutex) = false;
  bool stopping RANKMEM_GUARDED_BY(mutex) = false;
  v1::HostReading host RANKMEM_GUARDED_BY(mutex);
  std::map<ring::Device, Gpu> gpus RANKMEM_GUARDED_BY(mutex);
};

Sampler::Sampler(pid_t rank) : host_(rank), shared_(std::make_shared<Shared>(rank)) {
  shared_->Survey();
  std::thread(&Shared::Run, shared_).detach();
}

Sampler::~Sampler() {
  const sync::ScopedLock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_one();
}

void Sampler::Note(const ring::ReadingRecord& record) {
  using ring::Gauge;
  if (record.gauge == Gauge::kPinnedBytes) own_.set_pinned_bytes(record.value);
  if (record.gauge == Gauge::kGraphNodes) own_.set_graph_nodes(record.value);
  if (record.device == ring::kCpu) return;

  const sync::ScopedLock lock(shared_->mutex);
  v1::GpuReading& gpu = shared_->GpuAt(record.device).reading;
  if (record.gauge == Gauge::kUuid) gpu.set_uuid(nvml::UuidText(record.uuid));
  if (record.gauge == Gauge::kActiveBytes) gpu.set_active_bytes(record.value);
  if (record.gauge == Gauge::kLargestFreeBlockBytes) gpu.set_largest_free_block_bytes(record.value);
  if (record.gauge == Gauge::kAllocatorRetries) gpu.set_allocator_retries(record.value);
  if (record.gauge == Gauge::kExpandableSegments) gpu.set_expandable_segments(true);
  if (record.gauge == Gauge::kPrivatePoolBytes) gpu.set_private_pool_bytes(record.value);
  if (record.gauge == Gauge::kFreeInPoolsBytes) gpu.set_free_in_pools_bytes(record.value);
  if (record.gauge == Gauge::kNcclBytes) gpu.set_nccl_bytes(record.value);
  if (gpu.nccl_bytes() == 0) gpu.clear_nccl_bytes();
}

void Sampler::NoteReserved(ring::Device device, uint64_t bytes) {
  const sync::ScopedLock lock(shared_->mutex);
  if (device != ring::kCpu) shared_->GpuAt(device).reserved_bytes = bytes;
}

v1::Readings Sampler::Read() {
  if (const auto now = Clock::now(); now >= next_process_reading_) {
    host_.ReadProcess(own_);
    next_process_reading_ = now + kProcessInterval;
  }
  v1::Readings readings;
  const sync::ScopedLock lock(shared_->mutex);
  *readings.mutable_host() = shared_->host;
  readings.mutable_host()->MergeFrom(own_);
  for (const auto& [device, gpu] : shared_->gpus) *readings.add_gpus() = gpu.reading;
  shared_->survey_wanted = true;
  shared_->changed.notify_one();
  return readings;
}

}  // namespace rankmem::relay

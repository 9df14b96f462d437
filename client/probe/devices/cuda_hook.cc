#include "client/probe/devices/cuda_hook.h"

#include <c10/cuda/CUDAFunctions.h>

#include <array>
#include <atomic>
#include <optional>

#include "client/probe/core/relay_process.h"
#include "client/probe/core/session.h"
#include "client/probe/devices/cuda_contexts.h"
#include "client/probe/devices/cuda_failures.h"
#include "client/probe/devices/cuda_translation.h"

namespace rankmem::probe {
namespace {

enum class CudaMode : uint8_t { kDetached, kTrace, kTotalsOnly, kNothing };
std::atomic<CudaMode> cuda_mode = CudaMode::kDetached;

// This is set while a snapshot of the CUDA allocator is being taken.
std::unordered_set<size_t>* freed_during_snapshot RANKMEM_GUARDED_BY(probe_lock) = nullptr;

bool IsRecording() {
  return AskTracker([](Tracker&, ThreadScopes&) { return true; });
}

// Takes an entry with which the allocator has asked the driver for memory, with or without success.
RANKMEM_RARE void OnRequestToDriver(const cuda_allocator::TraceEntry& entry) {
  if (!IsRecording()) return;
  const bool failed = entry.action_ == cuda_allocator::TraceEntry::OOM;
  bool retried = false;
  std::vector<ring::DetailRecord> measured;
  try {
    retried = HasRetried(entry.device_);
    if (failed) measured = MeasureFailure(entry.device_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): these figures are optional
  }
  const ring::Device device = ring::CudaDevice(entry.device_);
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    if (retried && !failed)
      tracker.layouts().Write(device, ring::LayoutReason::kRetry, ring::NowNs());
    TranslateCudaEntry(entry, tracker, thread);
    if (failed) TranslateCudaFailure(device, measured, tracker);
  });
}

// Runs under the allocator's lock.
void OnTraceEntry(const cuda_allocator::TraceEntry& entry) {
  if (entry.action_ == cuda_allocator::TraceEntry::FREE_REQUESTED) return;  // it changes nothing
  if (entry.action_ == cuda_allocator::TraceEntry::SEGMENT_ALLOC ||
      entry.action_ == cuda_allocator::TraceEntry::SEGMENT_MAP ||
      entry.action_ == cuda_allocator::TraceEntry::OOM) {
    OnRequestToDriver(entry);
    return;
  }
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    probe_lock.AssertHeld();
    if (freed_during_snapshot && entry.action_ == cuda_allocator::TraceEntry::FREE_COMPLETED) {
      freed_during_snapshot->insert(entry.addr_);
    }
    TranslateCudaEntry(entry, tracker, thread);
  });
}

CudaMode AttachTracker(cuda_allocator::CUDAAllocator& allocator) {
  if (allocator.name() == "native") {
    allocator.attachAllocatorTraceTracker(OnTraceEntry);  // there is no way to detach
    return CudaMode::kTrace;
  }
  if (allocator.name() != "cudaMallocAsync")
    allocator.getDeviceStats(0);  // throws if it keeps none
  Warn("the " + allocator.name() +
       " CUDA allocator has no trace of its allocations, so rankmem records only each GPU's total "
       "at the end of each step. For peaks and lines, use torch's default allocator");
  return CudaMode::kTotalsOnly;
}

void AdoptBlocksInUse() {
  static auto& freed = *new std::unordered_set<size_t>;
  WithTracker([&](Tracker&, ThreadScopes&) {
    probe_lock.AssertHeld();
    freed_during_snapshot = &freed;
  });
  const cuda_allocator::SnapshotInfo snapshot = cuda_allocator::snapshot();
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    probe_lock.AssertHeld();
    TranslateCudaSnapshot(snapshot.segments, freed, tracker);
    freed_during_snapshot = nullptr;
    freed.clear();
  });
}

// Without a trace, one allocation stands for all that is in use on a device.
void ReplaceTotal(Tracker& tracker, ring::Device device, uint64_t bytes)
    RANKMEM_REQUIRES(probe_lock) {
  static std::array<char, 256> placeholders;  // their addresses are nobody else's
  static std::array<bool, 256> present;
  const ring::SiteId site = tracker.dictionary().InternalAnnotation("allocator total");
  if (std::exchange(present[device], true)) tracker.recorder().Free(&placeholders[device], 0);
  tracker.recorder().Adopt({&placeholders[device], bytes, device}, /*foreign=*/false, site);
}

uint64_t LargestFreeBlock(c10::DeviceIndex index) {
  size_t bytes = 1;  // from 0, the allocator would ask the driver, and could make a context
  cuda_allocator::cacheInfo(index, &bytes);
  return bytes == 1 ? 0 : bytes;
}

void SampleDevice(c10::DeviceIndex index) {
  const auto stats = cuda_allocator::getDeviceStats(index);
  if (stats.reserved_bytes[kAllPools].peak == 0) return;
  const ring::Device device = ring::CudaDevice(index);
  if (cuda_mode == CudaMode::kTrace) {
    Report({.device = device,
            .gauge = ring::Gauge::kLargestFreeBlockBytes,
            .value = LargestFreeBlock(index)});
  }
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    probe_lock.AssertHeld();
    if (cuda_mode == CudaMode::kTotalsOnly)
      ReplaceTotal(tracker, device, stats.allocated_bytes[kAllPools].current);
    TranslateCudaStats(stats, device, tracker);
  });
}

template <typename Work>
void GiveUpOnError(Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    cuda_mode = CudaMode::kNothing;
    Warn(std::string("GPU memory is not recorded, but CPU memory is, and training goes on. The "
                     "CUDA allocator failed to report: ") +
         error.what());
  }
}

}  // namespace

void AttachCuda() {
  cuda_allocator::CUDAAllocator* allocator = cuda_allocator::get();
  if (!allocator || !allocator->initialized()) return;
  if (!AskTracker([](Tracker& tracker, ThreadScopes&) { return tracker.ShouldAttachCuda(); }))
    return;
  GiveUpOnError([&] {
    if (cuda_mode == CudaMode::kDetached) cuda_mode = AttachTracker(*allocator);
    if (cuda_mode == CudaMode::kTrace) AdoptBlocksInUse();
  });
}

bool SeesCudaAllocations() { return cuda_mode == CudaMode::kTrace; }

void SampleCuda() {
  if (cuda_mode == CudaMode::kDetached || cuda_mode == CudaMode::kNothing || !IsRecording()) return;
  ReportCudaContexts();
  GiveUpOnError([] {
    for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); ++index) {
      SampleDevice(index);
    }
  });
}

}  // namespace rankmem::probe

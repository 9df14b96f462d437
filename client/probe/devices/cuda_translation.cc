#include "client/probe/devices/cuda_translation.h"

#include <algorithm>
#include <bit>
#include <map>

namespace rankmem::probe {
namespace {

constexpr decltype(cuda_allocator::TraceEntry::mempool_) kDefaultPool{0, 0};

void ReportPrivatePools(ring::Device device, uint64_t borrowed_bytes, Tracker& tracker) {
  const std::optional<PrivatePools> pools = tracker.layouts().PrivatePoolsOf(device);
  if (!pools) return;
  const uint64_t used_bytes = std::min(pools->reserved_bytes, pools->active_bytes + borrowed_bytes);
  tracker.recorder().Report(
      {.device = device, .gauge = ring::Gauge::kPrivatePoolBytes, .value = pools->reserved_bytes});
  tracker.recorder().Report({.device = device,
                             .gauge = ring::Gauge::kFreeInPoolsBytes,
                             .value = pools->reserved_bytes - used_bytes});
}

}  // namespace

void TranslateCudaEntry(const cuda_allocator::TraceEntry& entry, Tracker& tracker,
                        ThreadScopes& thread) {
  using Entry = cuda_allocator::TraceEntry;
  const Block block{std::bit_cast<const void*>(entry.addr_), entry.size_,
                    ring::CudaDevice(entry.device_)};
  Recorder& recorder = tracker.recorder();
  const bool in_pool = entry.mempool_ != kDefaultPool;
  switch (entry.action_) {
    case Entry::ALLOC:
      in_pool ? tracker.AllocateInPool(thread, block) : tracker.Allocate(thread, block);
      break;
    // FREE_REQUESTED would be too early: a block cannot be used again until other streams are done
    // with it.
    case Entry::FREE_COMPLETED:
      in_pool ? tracker.FreeInPool(thread, block) : tracker.Free(thread, block.address);
      break;
    case Entry::SEGMENT_MAP:
      recorder.Report(
          {.device = block.device, .gauge = ring::Gauge::kExpandableSegments, .value = 1});
      [[fallthrough]];
    case Entry::SEGMENT_ALLOC:
      tracker.layouts().Add(block.device,
                            {entry.addr_, entry.size_, reinterpret_cast<uintptr_t>(entry.stream_),
                             entry.mempool_, entry.action_ == Entry::SEGMENT_MAP});
      recorder.SetReserved(block.device, recorder.reserved_bytes(block.device) + block.bytes);
      break;
    case Entry::SEGMENT_FREE:
    case Entry::SEGMENT_UNMAP: {
      tracker.layouts().Remove(block.device, entry.addr_, entry.size_);
      const uint64_t reserved = recorder.reserved_bytes(block.device);
      recorder.SetReserved(block.device, reserved - std::min(reserved, block.bytes));
      break;
    }
    case Entry::OOM:
      tracker.Fail(thread, block);
      recorder.SetDeviceFree(block.device, entry.addr_);  // this entry has no address
      break;
    default:
      break;
  }
}

void TranslateCudaFailure(ring::Device device, std::span<const ring::DetailRecord> measured,
                          Tracker& tracker) {
  for (const ring::DetailRecord& record : measured) tracker.recorder().Report(record);
  tracker.recorder().Report(
      ring::DetailRecord{.device = device,
                         .detail = ring::Detail::kEndOfFailure,
                         .values = {tracker.layouts().HasExpandableSegments(device) ? 1U : 0U}});
  tracker.layouts().Write(device, ring::LayoutReason::kFailure, ring::NowNs());
}

void TranslateCudaStats(const c10::CachingDeviceAllocator::DeviceStats& stats, ring::Device device,
                        Tracker& tracker) {
  Recorder& recorder = tracker.recorder();
  // The allocator takes what replayed graphs have borrowed for free memory.
  const uint64_t borrowed_bytes = tracker.graphs().BorrowedBytes(device);
  ReportPrivatePools(device, borrowed_bytes, tracker);
  const auto current = [](const c10::CachingAllocator::StatArray& pools) {
    return static_cast<uint64_t>(pools[kAllPools].current);
  };
  recorder.SetReserved(device, current(stats.reserved_bytes));
  recorder.SetAllocated(device, current(stats.allocated_bytes));
  recorder.Report({.device = device,
                   .gauge = ring::Gauge::kActiveBytes,
                   .value = current(stats.active_bytes) + borrowed_bytes});
  recorder.Report({.device = device,
                   .gauge = ring::Gauge::kAllocatorRetries,
                   .value = static_cast<uint64_t>(stats.num_alloc_retries)});
}

void TranslateCudaSnapshot(const std::vector<cuda_allocator::SegmentInfo>& segments,
                           const std::unordered_set<size_t>& freed, Tracker& tracker) {
  Recorder& recorder = tracker.recorder();
  std::map<ring::Device, uint64_t> reserved;
  for (const cuda_allocator::SegmentInfo& segment : segments) {
    const ring::Device device = ring::CudaDevice(segment.device);
    reserved[device] += segment.total_size;
    tracker.layouts().Add(
        device, {segment.address, segment.total_size, reinterpret_cast<uintptr_t>(segment.stream),
                 segment.owner_private_pool_id, segment.is_expandable});
    size_t address = segment.address;
    for (const cuda_allocator::BlockInfo& block : segment.blocks) {
      if (block.active && !freed.contains(address)) {
        const Block found{std::bit_cast<const void*>(address), block.requested_size, device};
        if (segment.owner_private_pool_id != kDefaultPool && !recorder.IsLive(found.address))
          tracker.layouts().NoteAllocationInPool(found);
        recorder.Adopt(found, /*foreign=*/false);
      }
      address += block.size;
    }
  }
  for (const auto& [device, bytes] : reserved) recorder.SetReserved(device, bytes);
}

}  // namespace rankmem::probe

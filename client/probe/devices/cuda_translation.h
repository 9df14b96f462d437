// These functions turn what the CUDA caching allocator reports into the same events that the CPU
// hook gives, so that all later code is the same for both. They keep no state. The CUDA hook calls
// them under the probe's lock, and tests call them without a GPU.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <span>
#include <unordered_set>
#include <vector>

#include "client/probe/core/tracker.h"

namespace rankmem::probe {

namespace cuda_allocator = c10::cuda::CUDACachingAllocator;

void TranslateCudaEntry(const cuda_allocator::TraceEntry& entry, Tracker& tracker,
                        ThreadScopes& thread);

// Adds to the failure that has just been recorded what was `measured`, and the allocator's layout.
void TranslateCudaFailure(ring::Device device, std::span<const ring::DetailRecord> measured,
                          Tracker& tracker);

inline constexpr size_t kAllPools = 0;  // the index of the sum in an array of statistics
void TranslateCudaStats(const c10::CachingDeviceAllocator::DeviceStats& stats, ring::Device device,
                        Tracker& tracker);

// Adopts the blocks in use, but for those whose addresses were `freed` since the snapshot began.
void TranslateCudaSnapshot(const std::vector<cuda_allocator::SegmentInfo>& segments,
                           const std::unordered_set<size_t>& freed, Tracker& tracker);

}  // namespace rankmem::probe

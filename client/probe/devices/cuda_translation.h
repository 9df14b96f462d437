// Turns the CUDA caching allocator's reports into the facts that the CPU hook also gives, so that
// all code beyond this point is the same for both.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <unordered_set>
#include <vector>

#include "client/probe/core/tracker.h"

namespace rankmem::probe {

namespace cuda_allocator = c10::cuda::CUDACachingAllocator;

void TranslateCudaEntry(const cuda_allocator::TraceEntry& entry, Tracker& tracker,
                        ThreadScopes& thread);

inline constexpr size_t kAllPools = 0;  // their place in an array of statistics
void TranslateCudaStats(const c10::CachingDeviceAllocator::DeviceStats& stats, ring::Device device,
                        Recorder& recorder);

// Adopts the blocks in use, but for those whose addresses were `freed` since the snapshot began.
void TranslateCudaSnapshot(const std::vector<cuda_allocator::SegmentInfo>& segments,
                           const std::unordered_set<size_t>& freed, Recorder& recorder);

}  // namespace rankmem::probe

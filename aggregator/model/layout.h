// A rank reports the CUDA allocator's layout as its segments and the addresses of its live
// allocations. PlaceBlocks joins those with a chunk's allocations, and so finds the segments'
// blocks. It keeps no state, so any thread may call it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "aggregator/model/chunk.h"

namespace rankmem {

// These are the allocator's own constants, from c10/core/AllocatorConfig.h.
inline constexpr uint64_t kBlockUnitBytes = 512;
inline constexpr uint64_t kMaxSmallBlockBytes = uint64_t{1} << 20U;
inline constexpr uint64_t kSmallSegmentBytes = uint64_t{2} << 20U;
inline constexpr uint64_t kLargeSegmentBytes = uint64_t{20} << 20U;

constexpr uint64_t RoundUpTo(uint64_t unit_bytes, uint64_t size) {
  return (size + unit_bytes - 1) / unit_bytes * unit_bytes;
}

struct PlacedBlock {
  uint64_t address = 0;
  uint64_t bytes = 0;
  std::optional<uint32_t> allocation{};  // an index into the chunk's; absent for a free block
  uint64_t split_free_bytes = 0;         // the free memory that this live block keeps apart
};

struct PlacedSegment {
  v1::Segment segment;
  bool small = false;  // serves requests of up to 1 MiB
  uint64_t free_bytes = 0;
  std::vector<PlacedBlock> blocks{};  // in the order of address, without gaps
};

struct PlacedLayout {
  v1::LayoutReason reason = v1::LAYOUT_REASON_UNSPECIFIED;
  size_t events_before = 0;
  std::vector<PlacedSegment> segments{};
  uint64_t reserved_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t free_blocks = 0;
  uint64_t largest_free_bytes = 0;
  uint64_t private_free_bytes = 0;  // the part of `free_bytes` that is in private pools
  uint64_t releasable_bytes = 0;    // the part that `empty_cache` would give back to the driver
};

// Returns nothing if the chunk has no layout of the device, or one that contradicts its events.
// Precondition: the chunk has no groups.
std::optional<PlacedLayout> PlaceBlocks(const Chunk& chunk, Device device);

}  // namespace rankmem

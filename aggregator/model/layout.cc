#include "aggregator/model/layout.h"

#include <algorithm>
#include <span>
#include <utility>

namespace rankmem {
namespace {

constexpr uint64_t kMaxAddress = uint64_t{1} << 62U;

// Returns the live blocks in the order of address. Each has its requested size.
std::optional<std::vector<PlacedBlock>> LiveBlocksOf(const Chunk& chunk, Device device,
                                                     const TimedLayout& timed) {
  if (timed.events_before > chunk.events.size()) return std::nullopt;
  std::vector<bool> live(chunk.allocations.size());
  std::fill_n(live.begin(), chunk.carried, true);
  for (const Event& event : std::span(chunk.events).first(timed.events_before)) {
    if (event.adds() || event.frees()) live[event.subject] = event.adds();
  }
  std::vector<PlacedBlock> blocks;
  for (uint32_t index = 0; index < live.size(); ++index) {
    const Allocation& allocation = chunk.allocations[index];
    if (live[index] && allocation.device == device) blocks.push_back({0, allocation.bytes, index});
  }
  if (std::cmp_not_equal(blocks.size(), timed.layout.addresses_size())) return std::nullopt;
  for (int row = 0; PlacedBlock& block : blocks) block.address = timed.layout.addresses(row++);
  std::ranges::sort(blocks, {}, &PlacedBlock::address);
  return blocks;
}

// Returns nothing if the blocks overlap, or reach beyond the segment.
std::optional<PlacedSegment> FillSegment(const v1::Segment& segment,
                                         std::span<const PlacedBlock> live) {
  PlacedSegment placed{segment, live.empty() ? segment.bytes() == kSmallSegmentBytes
                                             : live[0].bytes <= kMaxSmallBlockBytes};
  // The allocator does not split off the rest of a large block if that is 1 MiB or less.
  const uint64_t max_rest_bytes = placed.small || segment.expandable() ? 0 : kMaxSmallBlockBytes;
  uint64_t end = segment.address();
  const auto fill_up_to = [&](uint64_t address) {
    if (address < end) return false;
    if (address == end) return true;
    if (!placed.blocks.empty()) {
      PlacedBlock& last = placed.blocks.back();
      const uint64_t rounded_bytes = RoundUpTo(kBlockUnitBytes, last.bytes);
      const uint64_t room_bytes = address - last.address;
      last.bytes = room_bytes <= rounded_bytes + max_rest_bytes ? room_bytes : rounded_bytes;
      end = last.address + last.bytes;
    }
    if (address > end) placed.blocks.push_back({end, address - end});
    placed.free_bytes += address - end;
    return true;
  };
  for (const PlacedBlock& block : live) {
    if (!fill_up_to(block.address)) return std::nullopt;
    placed.blocks.push_back(block);
    end = block.address + block.bytes;
  }
  if (!fill_up_to(segment.address() + segment.bytes())) return std::nullopt;
  return placed;
}

// A free block is put down to the nearest blocks on either side that are older than the step, since
// those keep the segment from being released step after step. In a segment without any, it is put
// down to its neighbours.
void AssignFreeBlocks(uint32_t carried, std::vector<PlacedBlock>& blocks) {
  const auto is_old = [&](const PlacedBlock& b) { return b.allocation && *b.allocation < carried; };
  const bool has_old = std::ranges::any_of(blocks, is_old);
  PlacedBlock* previous = nullptr;
  uint64_t free_bytes = 0;
  for (PlacedBlock& block : blocks) {
    if (!block.allocation) free_bytes += block.bytes;
    if (!block.allocation || (has_old && !is_old(block))) continue;
    const uint64_t half_bytes = previous ? free_bytes / 2 : 0;
    if (previous) previous->split_free_bytes += half_bytes;
    block.split_free_bytes = std::exchange(free_bytes, 0) - half_bytes;
    previous = &block;
  }
  if (previous) previous->split_free_bytes += free_bytes;
}

// An ordinary segment is released only as a whole, and an expandable one page by page.
uint64_t ReleasableBytesOf(const PlacedSegment& placed, const PlacedBlock& free) {
  const v1::Segment& segment = placed.segment;
  if (segment.has_pool()) return 0;
  if (!segment.expandable()) return free.bytes == segment.bytes() ? free.bytes : 0;
  const uint64_t page_bytes = placed.small ? kSmallSegmentBytes : kLargeSegmentBytes;
  const uint64_t offset = free.address - segment.address();
  const uint64_t end = (offset + free.bytes) / page_bytes * page_bytes;
  return end - std::min(end, RoundUpTo(page_bytes, offset));
}

void AddToTotals(const PlacedSegment& placed, PlacedLayout& layout) {
  layout.reserved_bytes += placed.segment.bytes();
  layout.free_bytes += placed.free_bytes;
  if (placed.segment.has_pool()) layout.private_free_bytes += placed.free_bytes;
  for (const PlacedBlock& block : placed.blocks) {
    if (block.allocation) continue;
    ++layout.free_blocks;
    layout.largest_free_bytes = std::max(layout.largest_free_bytes, block.bytes);
    layout.releasable_bytes += ReleasableBytesOf(placed, block);
  }
}

}  // namespace

std::optional<PlacedLayout> PlaceBlocks(const Chunk& chunk, Device device) {
  const auto found = chunk.layouts.find(device);
  if (found == chunk.layouts.end()) return std::nullopt;
  const TimedLayout& timed = found->second;
  const std::optional<std::vector<PlacedBlock>> live = LiveBlocksOf(chunk, device, timed);
  if (!live) return std::nullopt;

  PlacedLayout layout{timed.layout.reason(), timed.events_before};
  const auto first_from = [&](uint64_t address) {
    return std::ranges::lower_bound(*live, address, {}, &PlacedBlock::address);
  };
  uint64_t end = 0;
  for (const v1::Segment& segment : timed.layout.segments()) {
    if (segment.address() < end || std::max(segment.address(), segment.bytes()) > kMaxAddress)
      return std::nullopt;
    end = segment.address() + segment.bytes();
    // Memory in no segment was not allocated by this allocator, and is left out.
    std::optional<PlacedSegment> placed =
        FillSegment(segment, {first_from(segment.address()), first_from(end)});
    if (!placed) return std::nullopt;
    AssignFreeBlocks(chunk.carried, placed->blocks);
    AddToTotals(*placed, layout);
    layout.segments.push_back(*std::move(placed));
  }
  return layout;
}

}  // namespace rankmem

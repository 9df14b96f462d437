#include "aggregator/diagnose/failures/expandable_segments.h"

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

namespace rankmem::diagnose {
namespace {

// An ExpandableSegment is an endless range of addresses, which is mapped page by page.
class ExpandableSegment {
 public:
  explicit ExpandableSegment(uint64_t page_bytes) : page_bytes_(page_bytes) { AddGap(0, kEndless); }

  uint64_t mapped_bytes() const { return (inner_pages_ + edge_pages_.size()) * page_bytes_; }

  uint64_t Allocate(uint64_t bytes) {
    auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) --best;  // Only absurd sizes use all addresses up.
    const auto [gap_bytes, address] = *best;
    RemoveGap(address, gap_bytes);
    AddGap(address + bytes, gap_bytes - bytes);
    CountPages(address, bytes, 1);
    return address;
  }

  void Free(uint64_t address, uint64_t bytes) {
    CountPages(address, bytes, -1);
    if (const auto next = by_address_.find(address + bytes); next != by_address_.end()) {
      const uint64_t next_bytes = next->second;
      RemoveGap(address + bytes, next_bytes);
      bytes += next_bytes;
    }
    if (const auto next = by_address_.lower_bound(address); next != by_address_.begin()) {
      if (const auto [begin, size] = *std::prev(next); begin + size == address) {
        RemoveGap(begin, size);
        address = begin;
        bytes += size;
      }
    }
    AddGap(address, bytes);
  }

 private:
  static constexpr uint64_t kEndless = UINT64_MAX;

  void AddGap(uint64_t address, uint64_t bytes) {
    if (bytes == 0) return;
    by_address_[address] = bytes;
    by_size_.insert({bytes, address});
  }

  void RemoveGap(uint64_t address, uint64_t bytes) {
    by_address_.erase(address);
    by_size_.erase({bytes, address});
  }

  // A block may share its first and its last page, and has those in between to itself.
  void CountPages(uint64_t address, uint64_t bytes, int64_t change) {
    const uint64_t first = address / page_bytes_;
    const uint64_t last = (address + bytes - 1) / page_bytes_;
    if (last > first) inner_pages_ += change * (last - first - 1);
    for (const uint64_t page : {first, last}) {
      int64_t& blocks = edge_pages_[page];
      blocks += change;
      if (blocks == 0) edge_pages_.erase(page);
    }
  }

  uint64_t page_bytes_;
  absl::btree_map<uint64_t, uint64_t> by_address_;          // the gaps' sizes
  absl::btree_set<std::pair<uint64_t, uint64_t>> by_size_;  // the gaps' sizes and addresses
  absl::flat_hash_map<uint64_t, int64_t> edge_pages_;       // how many blocks begin or end in each
  uint64_t inner_pages_ = 0;
};

}  // namespace

ExpandableNeed ReplayWithExpandableSegments(const Trace& trace, uint64_t request_bytes) {
  ExpandableSegment small(kSmallSegmentBytes);
  ExpandableSegment large(kLargeSegmentBytes);
  std::vector<uint64_t> addresses(trace.blocks.size() + 1);
  uint64_t live_bytes = 0;
  uint64_t peak_bytes = 0;
  uint64_t reserved_bytes = 0;
  const auto apply = [&](Trace::Change change, uint64_t requested_bytes) {
    const uint64_t bytes = RoundUpTo(kBlockUnitBytes, std::max<uint64_t>(requested_bytes, 1));
    ExpandableSegment& segment = bytes <= kMaxSmallBlockBytes ? small : large;
    if (change.adds) {
      addresses[change.block] = segment.Allocate(bytes);
    } else {
      segment.Free(addresses[change.block], bytes);
    }
    live_bytes += change.adds ? requested_bytes : -requested_bytes;
    peak_bytes = std::max(peak_bytes, live_bytes);
    reserved_bytes = std::max(reserved_bytes, small.mapped_bytes() + large.mapped_bytes());
  };
  for (const Trace::Change change : trace.changes) apply(change, trace.blocks[change.block].bytes);
  apply({static_cast<uint32_t>(trace.blocks.size()), true}, request_bytes);
  return {reserved_bytes, reserved_bytes - std::min(reserved_bytes, peak_bytes)};
}

}  // namespace rankmem::diagnose

#include "client/probe/core/layout_recorder.h"

#include <algorithm>
#include <iterator>
#include <vector>

namespace rankmem::probe {
namespace {

bool IsPrivate(const Segment& segment) { return segment.pool != Segment().pool; }

bool Continues(const Segment& first, const Segment& second) {
  return first.expandable && second.expandable && first.address + first.bytes == second.address;
}

// The allocator's trace has the size that was asked for, and no block is smaller than this.
uint64_t RoundedSize(const Block& block) {
  constexpr uint64_t kUnit = 512;
  return (block.bytes + kUnit - 1) / kUnit * kUnit;
}

}  // namespace

bool LayoutRecorder::TokenBucket::Take(double tokens, int64_t now_ns) {
  const double seconds = static_cast<double>(now_ns - std::exchange(filled_ns_, now_ns)) / 1e9;
  tokens_ = std::min(capacity_, tokens_ + seconds * per_second_);
  if (tokens > tokens_) return false;
  tokens_ -= tokens;
  return true;
}

void LayoutRecorder::Add(ring::Device device, Segment segment) {
  // A late start hears of a segment both from the allocator's trace and from its snapshot.
  Remove(device, segment.address, segment.bytes);
  if (IsPrivate(segment)) active_in_pools_.try_emplace(device, 0);
  std::map<uint64_t, Segment>& all = segments_[device];
  auto next = all.lower_bound(segment.address);
  if (next != all.end() && Continues(segment, next->second)) {
    segment.bytes += next->second.bytes;
    next = all.erase(next);
  }
  if (next != all.begin() && Continues(std::prev(next)->second, segment)) {
    std::prev(next)->second.bytes += segment.bytes;
  } else {
    all.emplace_hint(next, segment.address, segment);
  }
}

void LayoutRecorder::Remove(ring::Device device, uint64_t address, uint64_t bytes) {
  std::map<uint64_t, Segment>& all = segments_[device];
  const uint64_t end = address + bytes;
  for (auto next = all.lower_bound(end); next != all.begin(); next = all.lower_bound(end)) {
    Segment& head = std::prev(next)->second;
    const uint64_t old_end = head.address + head.bytes;
    if (old_end <= address) return;
    if (old_end > end) {
      Segment& tail = all[end] = head;
      tail.address = end;
      tail.bytes = old_end - end;
    }
    if (head.address < address) {
      head.bytes = address - head.address;
    } else {
      all.erase(std::prev(all.upper_bound(head.address)));
    }
  }
}

bool LayoutRecorder::HasExpandableSegments(ring::Device device) {
  return std::ranges::any_of(segments_[device],
                             [](const auto& entry) { return entry.second.expandable; });
}

void LayoutRecorder::NoteAllocationInPool(const Block& block) {
  active_in_pools_[block.device] += RoundedSize(block);
}

void LayoutRecorder::NoteFreeInPool(const Block& block) {
  uint64_t& active_bytes = active_in_pools_[block.device];
  active_bytes -= std::min(active_bytes, RoundedSize(block));
}

std::optional<PrivatePools> LayoutRecorder::PrivatePoolsOf(ring::Device device) {
  const auto active = active_in_pools_.find(device);
  if (active == active_in_pools_.end()) return std::nullopt;
  PrivatePools pools{.active_bytes = active->second};
  for (const auto& [address, segment] : segments_[device])
    pools.reserved_bytes += IsPrivate(segment) ? segment.bytes : 0;
  return pools;
}

void LayoutRecorder::Write(ring::Device device, ring::LayoutReason reason, int64_t now_ns) {
  using ring::Detail;
  using Record = ring::DetailRecord;
  const std::map<uint64_t, Segment>& segments = segments_[device];
  if (segments.empty() || segments.size() > Record::kMaxSegments) return;
  const auto work = static_cast<double>(recorder_.live_allocations() + segments.size());
  const bool allowed = reason == ring::LayoutReason::kRetry ? retries_.Take(1, now_ns)
                                                            : failures_.Take(work, now_ns);
  if (!allowed) return;
  const std::vector<uint64_t> addresses = recorder_.AddressesOn(device);
  // A layout is never worth losing allocations for.
  if (addresses.size() > Record::kMaxAddresses ||
      2 * segments.size() + addresses.size() / Record::kValues > recorder_.room_in_ring() / 2) {
    return;
  }

  for (const auto& [address, segment] : segments) {
    recorder_.Report(
        Record{.detail = segment.expandable ? Detail::kExpandableSegment : Detail::kSegment,
               .values = {address, segment.bytes, segment.stream}});
    if (IsPrivate(segment)) {
      recorder_.Report(
          Record{.detail = Detail::kPool, .values = {segment.pool.first, segment.pool.second}});
    }
  }
  for (size_t first = 0; first < addresses.size(); first += Record::kValues) {
    Record record{.detail = Detail::kAddresses};
    record.count = std::min(Record::kValues, addresses.size() - first);
    std::copy_n(&addresses[first], record.count, record.values.begin());
    recorder_.Report(record);
  }
  recorder_.Report(Record{
      .device = device, .detail = Detail::kEndOfLayout, .values = {static_cast<uint64_t>(reason)}});
}

}  // namespace rankmem::probe

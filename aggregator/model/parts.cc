#include "aggregator/model/parts.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <bit>
#include <span>

namespace rankmem {

namespace {

// This is a template so that `chosen` is inlined, since every step's peak comes through here. For
// the same reason it has a hash table of its own, which never grows and holds only row numbers.
template <typename Chosen>
std::vector<PeakPart> AddUp(const Chunk& chunk, Device device, Chosen chosen) {
  constexpr size_t kUsualParts = 4096;
  constexpr uint32_t kNoRow = UINT32_MAX;
  const std::span allocations(chunk.allocations);
  std::vector<PeakPart> parts;
  parts.reserve(std::min(allocations.size(), kUsualParts));
  std::vector<uint32_t> rows(std::bit_ceil(2 * allocations.size()), kNoRow);
  const size_t mask = rows.size() - 1;
  for (uint32_t index = 0; index < allocations.size(); ++index) {
    const Allocation& a = allocations[index];
    if (!chosen(index) || a.device != device) continue;
    const auto is_its_part = [&](const PeakPart& part) {
      return part.site == a.site && part.tensor == a.tensor && part.op == a.op &&
             part.category == a.category;
    };
    // Sites have 21 bits, so one number holds the three of a part, and takes one round of hashing.
    const uint64_t key = (uint64_t{a.op} << 42U) + (uint64_t{a.tensor} << 21U) + a.site;
    size_t slot = absl::Hash<uint64_t>()(key) & mask;
    while (rows[slot] != kNoRow && !is_its_part(parts[rows[slot]])) slot = (slot + 1) & mask;
    if (rows[slot] == kNoRow) rows[slot] = parts.size();
    PeakPart& part = rows[slot] == parts.size() ? parts.emplace_back() : parts[rows[slot]];
    part = {a.site, a.tensor, a.op, a.category, part.bytes + a.bytes, part.count + a.count()};
  }
  return parts;
}

}  // namespace

std::vector<PeakPart> PartsWhere(const Chunk& chunk, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen) {
  return AddUp(chunk, device, chosen);
}

std::vector<uint8_t> LiveAfter(const Chunk& chunk, size_t events) {
  std::vector<uint8_t> live(chunk.allocations.size());
  std::fill_n(live.begin(), chunk.carried, 1);
  for (const Event& event : std::span(chunk.events).first(events)) {
    if (event.adds() || event.frees()) live[event.subject] = event.adds() ? 1 : 0;
  }
  return live;
}

std::vector<PeakPart> PartsAfter(const Chunk& chunk, size_t events, Device device) {
  const std::vector<uint8_t> live = LiveAfter(chunk, events);
  return AddUp(chunk, device, [&](uint32_t index) { return live[index] != 0; });
}

Breakdown BreakdownOf(const std::vector<PeakPart>& parts) {
  Breakdown bytes;
  for (const PeakPart& part : parts) bytes[part.category] += part.bytes;
  return bytes;
}

}  // namespace rankmem

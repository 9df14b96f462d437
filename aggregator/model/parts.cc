#include "aggregator/model/parts.h"

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <array>
#include <span>

namespace rankmem {

namespace {

constexpr size_t kUsualParts = 4096;

// Sites have 21 bits, so one number holds the three of a part, and takes one round of hashing.
struct KeyHash {
  size_t operator()(const std::array<uint32_t, 4>& key) const {
    return absl::Hash<uint64_t>()((uint64_t{key[2]} << 42U) + (uint64_t{key[1]} << 21U) + key[0]);
  }
};

// This is a template so that `chosen` is inlined, since every step's peak comes through here.
template <typename Chosen>
std::vector<PeakPart> AddUp(const Chunk& chunk, Device device, Chosen chosen) {
  std::vector<PeakPart> parts;
  parts.reserve(std::min<size_t>(chunk.allocations.size() / 2, kUsualParts));
  absl::flat_hash_map<std::array<uint32_t, 4>, uint32_t, KeyHash> rows(parts.capacity());
  for (uint32_t index = 0; index < chunk.allocations.size(); ++index) {
    const Allocation& a = chunk.allocations[index];
    if (a.device != device || !chosen(index)) continue;
    const auto [row, is_new] =
        rows.try_emplace({a.site, a.tensor, a.op, static_cast<uint32_t>(a.category)}, parts.size());
    PeakPart& part = is_new ? parts.emplace_back() : parts[row->second];
    part = {a.site, a.tensor, a.op, a.category, part.bytes + a.bytes, part.count + a.count()};
  }
  return parts;
}

}  // namespace

std::vector<PeakPart> PartsWhere(const Chunk& chunk, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen) {
  return AddUp(chunk, device, chosen);
}

std::vector<PeakPart> PartsAfter(const Chunk& chunk, size_t events, Device device) {
  std::vector<uint8_t> live(chunk.allocations.size());
  std::fill_n(live.begin(), chunk.carried, 1);
  for (const Event& event : std::span(chunk.events).first(events)) {
    if (event.adds() || event.frees()) live[event.subject] = event.adds() ? 1 : 0;
  }
  return AddUp(chunk, device, [&](uint32_t index) { return live[index] != 0; });
}

Breakdown BreakdownOf(const std::vector<PeakPart>& parts) {
  Breakdown bytes;
  for (const PeakPart& part : parts) bytes[part.category] += part.bytes;
  return bytes;
}

}  // namespace rankmem

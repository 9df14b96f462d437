#include "aggregator/model/parts.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

namespace rankmem {

std::vector<PeakPart> PartsWhere(const Chunk& chunk, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen) {
  std::vector<PeakPart> parts;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, size_t> rows(chunk.allocations.size() / 2);
  for (uint32_t index = 0; index < chunk.allocations.size(); ++index) {
    const Allocation& a = chunk.allocations[index];
    if (a.device != device || !chosen(index)) continue;
    const auto [row, is_new] =
        rows.try_emplace({uint64_t{a.site} << 32U | a.tensor,
                          uint64_t{a.op} << 8U | static_cast<uint8_t>(a.category)},
                         parts.size());
    if (is_new) parts.push_back({a.site, a.tensor, a.op, a.category});
    parts[row->second].bytes += a.bytes;
    parts[row->second].count += a.count();
  }
  return parts;
}

std::vector<PeakPart> PartsAfter(const Chunk& chunk, size_t events, Device device) {
  std::vector<uint8_t> live(chunk.allocations.size());
  std::fill_n(live.begin(), chunk.carried, 1);
  for (size_t i = 0; i < events; ++i) {
    const Event& event = chunk.events[i];
    if (event.adds() || event.frees()) live[event.subject] = event.adds() ? 1 : 0;
  }
  return PartsWhere(chunk, device, [&](uint32_t index) { return live[index] != 0; });
}

Breakdown BreakdownOf(const std::vector<PeakPart>& parts) {
  Breakdown bytes;
  for (const PeakPart& part : parts) bytes[part.category] += part.bytes;
  return bytes;
}

}  // namespace rankmem

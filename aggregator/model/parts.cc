#include "aggregator/model/parts.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

namespace rankmem {

std::vector<PeakPart> PartsWhere(const Segment& segment, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen) {
  std::vector<PeakPart> parts;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, size_t> rows(segment.allocations.size() / 2);
  for (uint32_t index = 0; index < segment.allocations.size(); ++index) {
    const Allocation& a = segment.allocations[index];
    if (a.device != device || !chosen(index)) continue;
    const auto [row, is_new] =
        rows.try_emplace({uint64_t{a.site} << 32U | a.tensor,
                          uint64_t{a.op} << 8U | static_cast<uint8_t>(a.category)},
                         parts.size());
    if (is_new) parts.push_back({a.site, a.tensor, a.op, a.category});
    parts[row->second].bytes += a.bytes;
    ++parts[row->second].count;
  }
  return parts;
}

std::vector<PeakPart> PartsAfter(const Segment& segment, size_t events, Device device) {
  std::vector<uint8_t> live(segment.allocations.size());
  std::fill_n(live.begin(), segment.carried, 1);
  for (size_t i = 0; i < events; ++i) {
    const Event& event = segment.events[i];
    if (event.adds() || event.frees()) live[event.subject] = event.adds() ? 1 : 0;
  }
  return PartsWhere(segment, device, [&](uint32_t index) { return live[index] != 0; });
}

}  // namespace rankmem

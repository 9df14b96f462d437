#include "aggregator/model/parts.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <tuple>

namespace rankmem {

std::vector<PeakPart> PartsWhere(const Segment& segment, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen) {
  std::vector<PeakPart> parts;
  absl::flat_hash_map<std::tuple<SiteId, SiteId, SiteId, Category>, size_t> rows;
  for (uint32_t index = 0; index < segment.allocations.size(); ++index) {
    const Allocation& a = segment.allocations[index];
    if (a.device != device || !chosen(index)) continue;
    const auto [row, is_new] = rows.try_emplace({a.site, a.tensor, a.op, a.category}, parts.size());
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

#include "aggregator/model/flat_buffers.h"

#include <absl/numeric/int128.h>

namespace rankmem {

std::vector<PeakPart> SplitFlatBuffers(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  constexpr size_t kMaxShares = 2'000'000;
  size_t shares = 0;
  std::vector<PeakPart> split;
  for (const PeakPart& whole : parts) {
    uint64_t size = 0;
    for (SiteId link = whole.tensor; link != 0 && ++shares <= kMaxShares; link = sites[link].parent)
      size += sites[link].column;
    if (shares > kMaxShares && sites[whole.tensor].column > 0) {
      split.emplace_back(whole).tensor = 0;
      continue;
    }
    if (size == 0) split.push_back(whole);

    // Each share is taken from what is left, so that rounding loses no byte.
    uint64_t bytes = whole.bytes;
    for (SiteId link = whole.tensor; size > 0; link = sites[link].parent) {
      PeakPart& share = split.emplace_back(whole);
      share.tensor = link;
      share.bytes = static_cast<uint64_t>(absl::uint128(bytes) * sites[link].column / size);
      bytes -= share.bytes;
      size -= sites[link].column;
    }
  }
  return split;
}

std::string NameOfTensor(const SiteTable& sites, SiteId tensor) {
  if (sites[tensor].name.empty()) tensor = sites[tensor].parent;  // This is padding.
  return std::string(sites[tensor].name) + (sites[tensor].parent == 0 ? "" : " and others");
}

}  // namespace rankmem

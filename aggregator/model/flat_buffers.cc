#include "aggregator/model/flat_buffers.h"

#include <absl/numeric/int128.h>
#include <fmt/format.h>

namespace rankmem {

std::vector<PeakPart> SplitFlatBuffers(const std::vector<PeakPart>& parts, const SiteTable& sites) {
  std::vector<PeakPart> split;
  for (const PeakPart& whole : parts) {
    uint64_t size = 0;
    for (SiteId link = whole.tensor; link != 0; link = sites[link].parent)
      size += sites[link].column;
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
  std::string_view first;
  int count = 0;
  for (SiteId link = tensor; link != 0; link = sites[link].parent) {
    if (sites[link].name.empty()) continue;
    first = sites[link].name;
    ++count;
  }
  return count > 1 ? fmt::format("{} and {} more", first, count - 1) : std::string(first);
}

}  // namespace rankmem

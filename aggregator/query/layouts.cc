#include "aggregator/query/layouts.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "aggregator/model/largest.h"
#include "aggregator/query/attribution.h"

namespace rankmem::query {
namespace {

// Returns the innermost module that contains both, such as `h.3` for `h.3.mlp` and `h.3.attn`.
std::string CommonModule(const std::string& a, const std::string& b) {
  const std::string path = a + ".";
  const std::string other = b + ".";
  const std::string common(path.begin(), std::ranges::mismatch(path, other).in1);
  const size_t dot = common.rfind('.');
  return dot == std::string::npos ? "" : common.substr(0, dot);
}

}  // namespace

std::optional<LayoutInStep> FindLayout(std::span<const Chunk> chunks, Device device) {
  std::optional<LayoutInStep> found;
  for (size_t index = 0; index < chunks.size(); ++index) {
    std::optional<PlacedLayout> layout = PlaceBlocks(chunks[index], device);
    const bool has_failure = found && found->layout.reason == v1::LAYOUT_REASON_FAILURE;
    if (layout && (!has_failure || layout->reason == v1::LAYOUT_REASON_FAILURE))
      found = {index, *std::move(layout)};
  }
  return found;
}

LineKey LineKeyOf(const v1::Site& site) {
  return {site.file(), site.line(), site.library_frame().file(), site.library_frame().line(),
          site.category()};
}

LineKey LineKeyOf(const Allocation& allocation, const SiteTable& sites) {
  const Location location = Locate(sites, allocation.site);
  return LineKey(location.frame.file, location.frame.line, location.library_frame.file,
                 location.library_frame.line, NameOf(allocation.category));
}

std::vector<v1::Site> MergeByLine(const std::vector<v1::Site>& sites) {
  std::map<LineKey, v1::Site> by_line;
  for (const v1::Site& site : sites) {
    const auto [entry, is_new] = by_line.try_emplace(LineKeyOf(site), site);
    if (is_new) continue;
    v1::Site& line = entry->second;
    line.set_bytes(line.bytes() + site.bytes());
    line.set_allocations(line.allocations() + site.allocations());
    line.set_module(CommonModule(line.module(), site.module()));
    if (site.op() != line.op()) line.set_several_ops(true);
    if (site.has_split_free_bytes())
      line.set_split_free_bytes(line.split_free_bytes() + site.split_free_bytes());
  }
  std::vector<v1::Site> lines;
  lines.reserve(by_line.size());
  for (auto& [key, line] : by_line) lines.push_back(std::move(line));
  return Largest(std::move(lines), [](const v1::Site& site) {
    return std::pair(site.split_free_bytes(), site.bytes());
  });
}

std::vector<v1::Site> SitesOfBlocks(const Chunk& chunk, const PlacedLayout& layout,
                                    const SiteTable& sites) {
  std::map<std::tuple<SiteId, SiteId, SiteId, Category>, v1::Site> by_origin;
  for (const PlacedSegment& segment : layout.segments) {
    for (const PlacedBlock& block : segment.blocks) {
      if (!block.allocation) continue;
      const Allocation& a = chunk.allocations[*block.allocation];
      const auto [entry, is_new] = by_origin.try_emplace({a.site, a.tensor, a.op, a.category});
      v1::Site& site = entry->second;
      if (is_new) {  // A block is one row, so a flat buffer has the module that contains its
                     // tensors.
        site = MergeByLine(GroupBySite({{a.site, a.tensor, a.op, a.category}}, sites))[0];
      }
      site.set_bytes(site.bytes() + a.bytes);
      site.set_allocations(site.allocations() + 1);
      if (block.split_free_bytes > 0)
        site.set_split_free_bytes(site.split_free_bytes() + block.split_free_bytes);
    }
  }
  std::vector<v1::Site> all;
  all.reserve(by_origin.size());
  for (auto& [origin, site] : by_origin) all.push_back(std::move(site));
  return MergeByLine(all);
}

}  // namespace rankmem::query

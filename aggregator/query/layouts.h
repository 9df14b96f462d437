// These functions read the CUDA allocator's layout from a stored step, and name the lines of its
// blocks. The query for layouts, the diagnosis and the export share them. They keep no state, and
// run on the caller's thread.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "aggregator/model/layout.h"
#include "rankmem/v1/figures.pb.h"

namespace rankmem::query {

struct LayoutInStep {
  size_t chunk = 0;
  PlacedLayout layout;
};

// Returns the layout at the step's last failure or, if it had none, its last layout.
std::optional<LayoutInStep> FindLayout(std::span<const Chunk> chunks, Device device);

// A LineKey has a site's line, its library's line and its category.
using LineKey = std::tuple<std::string, uint32_t, std::string, uint32_t, std::string>;
LineKey LineKeyOf(const v1::Site& site);
LineKey LineKeyOf(const Allocation& allocation, const SiteTable& sites);

// Merges the sites that have the same LineKey. Those that split the most free memory come first,
// and then the largest.
std::vector<v1::Site> MergeByLine(const std::vector<v1::Site>& sites);

// Returns the sites of the layout's live blocks, merged by line.
std::vector<v1::Site> SitesOfBlocks(const Chunk& chunk, const PlacedLayout& layout,
                                    const SiteTable& sites);

}  // namespace rankmem::query

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>

#include "aggregator/model/largest.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/layouts.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

// With a layout's 100,000 allocations at most, these keep the answer within gRPC's limit.
constexpr size_t kMaxListedSegments = 256;
constexpr size_t kMaxListedSites = 1000;
constexpr size_t kMaxListedBlocks = 200'000;

absl::Status NoLayoutError(const std::string& run) {
  return absl::NotFoundError(
      fmt::format("run '{}' has no layout of the CUDA allocator there; one is recorded when an "
                  "allocation fails or is retried, and is deleted with the detail of its step",
                  run));
}

absl::StatusOr<history::StepRecord> SelectLayout(history::Reader& history,
                                                 const Selection& selection,
                                                 const Selector& selector) {
  const auto weight = [&](const history::RankRecord& row) {
    const v1::Rank& rank = row.description;
    return std::tuple(selector.rank == rank.rank(), rank.has_layout_step(), RanOutOfMemory(rank),
                      rank.has_failed_allocation());
  };
  if (selection.ranks.empty()) return NoLayoutError(selector.run);
  const v1::Rank& rank = std::ranges::max_element(selection.ranks, {}, weight)->description;
  const uint64_t step = selector.step.value_or(rank.layout_step());
  RANKMEM_ASSIGN_OR_RETURN(
      const auto rows, history.ReadSteps({selection.attempt.id, step, step, rank.rank(),
                                          selector.device.empty() ? kAllGpus : selection.devices}));
  const auto best = std::ranges::max_element(rows, {}, [](const history::StepRecord& row) {
    return std::pair(row.summary.has_layout_reason(), row.summary.has_failed_allocation());
  });
  if (best == rows.end() || !best->summary.has_layout_reason()) return NoLayoutError(selector.run);
  return *best;
}

// SitePositions finds an allocation's site among those that a response lists.
class SitePositions {
 public:
  SitePositions(const v1::GetLayoutResponse& response, const SiteTable& sites) : sites_(sites) {
    for (uint32_t position = 0; const v1::Site& site : response.sites())
      positions_[LineKeyOf(site)] = position++;
  }

  std::optional<uint32_t> Of(const Allocation& allocation) const {
    const auto found = positions_.find(LineKeyOf(allocation, sites_));
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  const SiteTable& sites_;
  std::map<LineKey, uint32_t> positions_;
};

void ListBlocks(const PlacedSegment& placed, const Chunk& chunk, const SitePositions& positions,
                v1::SegmentBlocks& listed) {
  *listed.mutable_segment() = placed.segment;
  v1::Block* last = nullptr;
  for (const PlacedBlock& block : placed.blocks) {
    const std::optional<uint32_t> site =
        block.allocation ? positions.Of(chunk.allocations[*block.allocation]) : std::nullopt;
    if (!site || !last || !last->has_site() || last->site() != *site) last = listed.add_blocks();
    last->set_bytes(last->bytes() + block.bytes);
    last->set_free(!block.allocation);
    if (site) last->set_site(*site);
  }
}

}  // namespace

absl::StatusOr<v1::GetLayoutResponse> GetLayout(history::Reader& history,
                                                const v1::GetLayoutRequest& request) {
  const Selector selector = SelectorOf(request);
  RANKMEM_ASSIGN_OR_RETURN(const Selection selection, Select(history, selector));
  RANKMEM_ASSIGN_OR_RETURN(const auto row, SelectLayout(history, selection, selector));
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));
  RANKMEM_ASSIGN_OR_RETURN(const auto chunks, history.ReadChunks(row.key, sites.size()));
  std::optional<LayoutInStep> found = FindLayout(chunks, row.device);
  if (!found) return NoLayoutError(request.run());
  const Chunk& chunk = chunks[found->chunk];
  PlacedLayout& layout = found->layout;

  v1::GetLayoutResponse response;
  response.set_run(request.run());
  *response.mutable_step() = row.summary;
  response.set_reserved_bytes(layout.reserved_bytes);
  response.set_free_bytes(layout.free_bytes);
  response.set_largest_free_block_bytes(layout.largest_free_bytes);
  response.set_segment_count(layout.segments.size());
  for (v1::Site& site : SitesOfBlocks(chunk, layout, sites)) {
    if (std::cmp_less(response.sites_size(), kMaxListedSites))
      *response.add_sites() = std::move(site);
  }
  const SitePositions positions(response, sites);
  size_t blocks = 0;
  for (const PlacedSegment& segment :
       Largest(std::move(layout.segments), &PlacedSegment::free_bytes, kMaxListedSegments)) {
    if (blocks + segment.blocks.size() > kMaxListedBlocks) continue;
    blocks += segment.blocks.size();
    ListBlocks(segment, chunk, positions, *response.add_segments());
  }
  notices::Attach(selection.notices, response);
  return response;
}

}  // namespace rankmem::query

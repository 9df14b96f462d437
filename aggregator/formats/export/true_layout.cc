#include "aggregator/formats/export/true_layout.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <set>
#include <utility>

#include "aggregator/model/status_macros.h"
#include "aggregator/query/layouts.h"

namespace rankmem::exporting {
namespace {

// Returns nothing if the task's steps have no layout to end with.
absl::StatusOr<std::optional<history::StepRecord>> StepWithLayout(const ExportTask& task) {
  history::StepFilter filter = task.steps;
  const bool is_one_step = filter.first_step == filter.last_step;
  const auto rank = std::ranges::find(task.selection.ranks, filter.rank.value_or(0),
                                      [](const auto& row) { return row.description.rank(); });
  if (rank == task.selection.ranks.end() || !rank->description.has_layout_step())
    return std::nullopt;
  if (!is_one_step) filter.first_step = filter.last_step = rank->description.layout_step();
  RANKMEM_ASSIGN_OR_RETURN(const auto rows, task.history.ReadSteps(filter));
  if (rows.empty() || !rows[0].summary.has_layout_reason()) return std::nullopt;
  const v1::LayoutReason reason = rows[0].summary.layout_reason();
  const bool is_at_end =
      reason == v1::LAYOUT_REASON_SNAPSHOT ||
      (reason == v1::LAYOUT_REASON_FAILURE && query::RanOutOfMemory(rank->description));
  return is_one_step || is_at_end ? std::optional(rows[0]) : std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<TrueLayout>> FindTrueLayout(const ExportTask& task) {
  RANKMEM_ASSIGN_OR_RETURN(const auto row, StepWithLayout(task));
  if (!row) return std::nullopt;
  RANKMEM_ASSIGN_OR_RETURN(const auto chunks, task.history.ReadChunks(row->key, task.sites.size()));
  std::optional<query::LayoutInStep> found = query::FindLayout(chunks, row->device);
  if (!found) return std::nullopt;
  const Chunk& chunk = chunks[found->chunk];
  const size_t events = found->layout.events_before;
  TrueLayout result{{row->key.step, found->chunk, events}, std::move(found->layout)};
  if (result.layout.reason == v1::LAYOUT_REASON_FAILURE) {
    result.failure = row->summary.failed_allocation();
    if (events > 0 && chunk.events[events - 1].kind == v1::EVENT_KIND_FAIL)
      result.failed_site = chunk.events[events - 1].subject;
  }

  // Ids rise with time, and the layout lists its addresses oldest first.
  std::set<uint64_t> live;
  RANKMEM_RETURN_IF_ERROR(ForEachChange(
      task,
      [&](const Change& change) {
        if (change.adds()) live.insert(change.id);
        if (!change.adds()) live.erase(change.id);
      },
      result.moment));
  const auto& addresses = chunk.layouts.at(row->device).layout.addresses();
  if (std::cmp_not_equal(live.size(), addresses.size())) return std::nullopt;
  absl::flat_hash_set<uint64_t> placed;
  for (const PlacedSegment& segment : result.layout.segments) {
    for (const PlacedBlock& block : segment.blocks) {
      if (block.allocation) placed.insert(block.address);
    }
  }
  for (auto address = addresses.begin(); const uint64_t id : live) {
    if (placed.erase(*address) > 0) result.addresses[id] = *address;
    ++address;
  }
  return result;
}

}  // namespace rankmem::exporting

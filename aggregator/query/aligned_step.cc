#include "aggregator/query/aligned_step.h"

#include <algorithm>
#include <map>

#include "aggregator/model/status_macros.h"

namespace rankmem::query {

absl::StatusOr<AlignedStep> AlignStep(history::Reader& history, const Selection& selection,
                                      uint64_t step, std::optional<uint32_t> rank) {
  // Every step has a row for the CPU, whose times are the step's.
  RANKMEM_ASSIGN_OR_RETURN(
      const auto rows, history.ReadSteps({selection.attempt.id, step, step, rank, {kCpu, kCpu}}));
  std::map<uint32_t, std::string> clocks;
  for (const history::RankRecord& row : selection.ranks) clocks[row.description.rank()] = row.clock;

  AlignedStep aligned{.ranks = {}, .window = {INT64_MAX, INT64_MIN}};
  aligned.complete = rank || rows.size() == selection.attempt.world_size;
  std::map<std::string, int64_t> offsets_ns;
  for (const history::StepRecord& row : rows) {
    const int64_t offset_ns =
        offsets_ns.try_emplace(clocks[row.key.rank], row.clock_offset_ns).first->second;
    const int64_t shift_ns = offset_ns - row.clock_offset_ns;
    aligned.ranks.push_back({row.key, row.summary.host(), offset_ns});
    aligned.window.start_ns =
        std::min(aligned.window.start_ns, row.summary.start_time_ns() + shift_ns);
    aligned.window.end_ns = std::max(aligned.window.end_ns, row.summary.end_time_ns() + shift_ns);
    aligned.complete &= row.summary.complete();
  }
  return aligned;
}

}  // namespace rankmem::query

// This check predicts what Megatron-Core's distributed optimizer saves. It gives each rank of a
// data-parallel group an equal part of the optimizer state and the master weights, and adds no
// buffer. replicated_optimizer_state.cc finds the same kind of saving under torch's DDP.
#include <fmt/format.h>

#include "aggregator/diagnose/advice/advisor.h"
#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/diagnose/what_if.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {

std::optional<v1::Finding> DistributeOptimizer(const SavingInput& given) {
  const Chunk& step = given.highest;
  const uint64_t ranks = given.evidence.peers().Of(given.series.rank).data_parallel_size;
  // The state of experts is shared among fewer ranks.
  if (ranks < 2 || HasExperts(given.evidence.PlacementOf(given.series.rank))) return std::nullopt;
  const auto is_state = [&](uint32_t index) {
    const Allocation& a = step.allocations[index];
    return a.device == given.series.device && a.category == Category::kOptimizerState;
  };
  const std::vector<PeakPart> state = PartsWhere(step, given.series.device, is_state);
  std::vector<SiteId> sites;
  sites.reserve(state.size());
  for (const PeakPart& part : state) sites.push_back(part.site);
  const Advisor advisor(given.evidence.traits(), sites);
  if (!advisor.HasRun({"megatron", "core/optimizer/"}) || advisor.IsInUse(Remedy::kShardOptimizer))
    return std::nullopt;

  WhatIf changed(step, given.series.device);
  for (uint32_t index = 0; index < step.allocations.size(); ++index) {
    const uint64_t bytes = step.allocations[index].bytes;
    if (is_state(index)) changed.Remove(bytes - bytes / ranks, changed.LifeOf(index));
  }
  v1::Finding finding = NewFinding("replicated_optimizer_state", given.series.rank,
                                   given.series.device, changed.SavedBytes());
  SetSites(query::GroupBySite(state, given.evidence.sites()), finding);
  finding.set_summary(
      fmt::format("Each of the {} ranks of a data-parallel group holds the same {} of optimizer "
                  "state, and could hold its own part alone.",
                  ranks, Bytes(BreakdownOf(state).total())));
  finding.set_advice(advisor.Sentence({Remedy::kShardOptimizer}));
  return finding;
}

}  // namespace rankmem::diagnose

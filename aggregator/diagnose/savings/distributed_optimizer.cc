// This check predicts what Megatron-Core's distributed optimizer saves. It gives each rank of a
// data-parallel group an equal part of the optimizer state and the master weights, and adds no
// buffer. replicated_optimizer_state.cc finds the same kind of saving under torch's DDP.
#include <fmt/format.h>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {

std::optional<Saving> DistributeOptimizer(const SavingInput& given) {
  const uint64_t ranks = given.evidence.peers().Of(given.series.rank).data_parallel_size;
  // The state of experts is shared among fewer ranks.
  if (ranks < 2 || HasExperts(given.evidence.PlacementOf(given.series.rank))) return std::nullopt;
  const auto is_state = [](const Allocation& a) { return a.category == Category::kOptimizerState; };
  const std::vector<uint32_t> state = given.recorded.Where(is_state);
  std::vector<SiteId> sites;
  sites.reserve(state.size());
  for (const uint32_t index : state)
    sites.push_back(given.recorded.chunk().allocations[index].site);
  const Advisor advisor(given.evidence.traits(), sites);
  if (!advisor.HasRun({"megatron", "core/optimizer/"}) || advisor.IsInUse(Remedy::kShardOptimizer))
    return std::nullopt;

  v1::Finding finding = NewSaving("replicated_optimizer_state", given, given.recorded, state);
  finding.set_summary(
      fmt::format("Each of the {} ranks of a data-parallel group holds the same {} of optimizer "
                  "state, and could hold its own part alone.",
                  ranks, Bytes(finding.bytes())));
  finding.set_advice(advisor.Sentence({Remedy::kShardOptimizer}));
  return Saving{finding, [=](WhatIf& step) {
                  for (const uint32_t index : step.Where(is_state)) {
                    const uint64_t bytes = step.chunk().allocations[index].bytes;
                    step.Remove(bytes - bytes / ranks, step.LifeOf(index));
                  }
                }};
}

}  // namespace rankmem::diagnose

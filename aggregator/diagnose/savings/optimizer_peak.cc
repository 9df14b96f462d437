// This check predicts what `fused=True` saves. A fused optimizer needs no temporary tensors.
#include <fmt/format.h>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/diagnose/what_if.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {

std::optional<v1::Finding> FuseOptimizer(const SavingInput& given) {
  const Chunk& step = given.highest;
  WhatIf changed(step, given.series.device);
  const size_t peak = changed.MomentOfPeak();
  const auto is_scratch = [&](uint32_t index) {
    const Allocation& a = step.allocations[index];
    return a.device == given.series.device && a.category == Category::kTemporary &&
           given.evidence.traits()[a.site].fusable_optimizer;
  };
  for (uint32_t index = 0; index < step.allocations.size(); ++index) {
    if (is_scratch(index)) changed.Remove(index);
  }
  const std::vector<PeakPart> at_peak = PartsWhere(step, given.series.device, [&](uint32_t index) {
    return is_scratch(index) && changed.LifeOf(index).first <= peak &&
           peak < changed.LifeOf(index).end;
  });
  const uint64_t scratch_bytes = BreakdownOf(at_peak).total();
  if (scratch_bytes == 0) return std::nullopt;

  v1::Finding finding =
      NewFinding("optimizer_peak", given.series.rank, given.series.device, changed.SavedBytes());
  SetSites(query::GroupBySite(at_peak, given.evidence.sites()), finding);
  finding.set_summary(fmt::format(
      "The peak is in optimizer.step(), which holds {} of temporary tensors at that moment.",
      Bytes(scratch_bytes)));
  finding.set_advice(
      "Pass fused=True to the optimizer's constructor, and remove any foreach argument.");
  return finding;
}

}  // namespace rankmem::diagnose

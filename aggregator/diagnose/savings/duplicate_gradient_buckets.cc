// This check predicts what `gradient_as_bucket_view=True` saves. DDP copies each gradient into a
// bucket. With that option, the original gradient lives only until the copy is made.
#include <fmt/format.h>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/diagnose/what_if.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

// Returns the moments at which the step's backward passes begin.
std::vector<size_t> BackwardStarts(const SavingInput& given, const WhatIf& step) {
  std::vector<size_t> starts;
  bool in_backward = false;
  for (uint32_t index = given.highest.carried; index < given.highest.allocations.size(); ++index) {
    const SiteTraits& site = given.evidence.traits()[given.highest.allocations[index].site];
    if (site.in_backward && !in_backward) starts.push_back(step.LifeOf(index).first);
    if (site.in_backward || site.in_model) in_backward = site.in_backward;
  }
  return starts;
}

}  // namespace

std::optional<v1::Finding> ViewGradientsInBuckets(const SavingInput& given) {
  const Chunk& step = given.highest;
  const auto is_bucket = [&](uint32_t index) {
    const Allocation& a = step.allocations[index];
    return given.evidence.traits()[a.site].ddp_bucket && a.category == Category::kCommunication &&
           !a.freed;
  };
  const std::vector<PeakPart> buckets = PartsWhere(step, given.series.device, is_bucket);
  const uint64_t bucket_bytes = BreakdownOf(buckets).total();
  if (bucket_bytes == 0) return std::nullopt;

  WhatIf changed(step, given.series.device);
  // Several backward passes in one step are taken to run under no_sync(). A gradient is then copied
  // as far into the last pass as it was allocated into the first.
  const std::vector<size_t> starts = BackwardStarts(given, changed);
  const size_t delay = starts.empty() ? 0 : starts.back() - starts.front();
  std::vector<size_t> copied_at(step.allocations.size());
  for (size_t i = step.events.size(); i-- > 0;) {
    if (step.events[i].kind == v1::EVENT_KIND_ROLE)
      copied_at[step.events[i].subject] = i + 1 + delay;
  }
  for (uint32_t index = 0; index < step.allocations.size(); ++index) {
    const Allocation& a = step.allocations[index];
    if (a.device != given.series.device || a.category != Category::kGradient ||
        given.evidence.traits()[a.site].ddp_bucket)
      continue;
    const WhatIf::Life life = changed.LifeOf(index);
    changed.Remove(a.bytes, {std::max(life.first, copied_at[index]), life.end});
  }

  v1::Finding finding = NewFinding("duplicate_gradient_buckets", given.series.rank,
                                   given.series.device, changed.SavedBytes());
  SetSites(query::GroupBySite(buckets, given.evidence.sites()), finding);
  finding.set_summary(
      fmt::format("DistributedDataParallel keeps a second copy of the gradients, {} in all, in the "
                  "buckets that it uses for all-reduce.",
                  Bytes(bucket_bytes)));
  finding.set_advice("Pass gradient_as_bucket_view=True to DistributedDataParallel.");
  return finding;
}

}  // namespace rankmem::diagnose

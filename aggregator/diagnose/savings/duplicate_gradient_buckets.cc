// This check predicts what `gradient_as_bucket_view=True` saves. DDP copies each gradient into a
// bucket. With that option, the original gradient lives only until the copy is made.
#include <fmt/format.h>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

void MakeGradientsViews(WhatIf& changed) {
  const Chunk& step = changed.chunk();
  // Several backward passes in one step are taken to run under no_sync(). A gradient is then copied
  // as far into the last pass as it was allocated into the first.
  const std::vector<Microbatch> passes = MicrobatchesOf(step, changed.traits());
  const size_t delay = passes.empty() ? 0
                                      : changed.BirthOf(passes.back().backward) -
                                            changed.BirthOf(passes.front().backward);
  std::vector<size_t> copied_at(step.allocations.size());
  for (size_t i = step.events.size(); i-- > 0;) {
    if (step.events[i].kind == v1::EVENT_KIND_ROLE)
      copied_at[step.events[i].subject] = i + 1 + delay;
  }
  const auto is_original = [&](const Allocation& a) {
    return a.category == Category::kGradient && !changed.traits()[a.site].ddp_bucket;
  };
  for (const uint32_t index : changed.Where(is_original))
    changed.RemoveFrom(index, copied_at[index]);
}

}  // namespace

std::optional<Saving> ViewGradientsInBuckets(const SavingInput& given) {
  const std::vector<uint32_t> buckets = given.recorded.Where([&](const Allocation& a) {
    return given.evidence.traits()[a.site].ddp_bucket && a.category == Category::kCommunication &&
           !a.freed;
  });
  if (buckets.empty()) return std::nullopt;

  v1::Finding finding = NewSaving("duplicate_gradient_buckets", given, given.recorded, buckets);
  finding.set_summary(
      fmt::format("DistributedDataParallel keeps a second copy of the gradients, {} in all, in the "
                  "buckets that it uses for all-reduce.",
                  Bytes(finding.bytes())));
  finding.set_advice("Pass gradient_as_bucket_view=True to DistributedDataParallel.");
  return Saving{finding, MakeGradientsViews};
}

}  // namespace rankmem::diagnose

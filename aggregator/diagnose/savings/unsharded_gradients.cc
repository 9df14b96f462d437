// This check predicts what FSDP saves if it reduces the gradients in every microbatch. While
// gradient synchronisation is off, each rank keeps the whole gradients instead of its shards.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

struct AccumulatedGradients {
  Microbatch last;
  std::vector<uint32_t> whole{};   // are made before the last microbatch, and reduced in it
  std::vector<uint32_t> shards{};  // are made in it, and outlive it
};

AccumulatedGradients FindAccumulated(const WhatIf& step) {
  const std::vector<Microbatch> microbatches = MicrobatchesOf(step.chunk(), step.traits());
  if (microbatches.size() < 2) return {};
  AccumulatedGradients found{microbatches.back()};
  const auto is_gradient = [&](const Allocation& a) {
    return step.traits()[a.site].in_backward &&
           (a.category == Category::kGradient || a.category == Category::kAutogradDetail);
  };
  for (const uint32_t index : step.Where(is_gradient)) {
    const Allocation& a = step.chunk().allocations[index];
    const size_t end = step.LifeOf(index).end;
    // The last of the whole gradients may be freed just after the pass's last allocation.
    const bool outlives_backward = end + 1 >= step.moments() || end > step.BirthOf(found.last.end);
    if (index >= found.last.backward) {
      if (outlives_backward && a.category == Category::kGradient) found.shards.push_back(index);
    } else if (index >= step.chunk().carried && end > step.BirthOf(found.last.backward) &&
               !outlives_backward) {
      found.whole.push_back(index);
    }
  }
  return found;
}

void ReduceInEachMicrobatch(WhatIf& step) {
  const AccumulatedGradients found = FindAccumulated(step);
  if (found.whole.empty()) return;
  const std::vector<Allocation>& all = step.chunk().allocations;
  // The last microbatch computes each gradient again, at the same site, and adds it to the kept
  // one. With the change, that new gradient is the one that waits to be reduced.
  std::map<std::pair<SiteId, uint64_t>, std::vector<uint32_t>> computed_again;
  for (uint32_t index = found.last.end; index-- > found.last.backward;)
    computed_again[{all[index].site, all[index].bytes}].push_back(index);
  for (const uint32_t index : found.whole) {
    const WhatIf::Life life = step.LifeOf(index);
    const std::vector<uint32_t>& again = computed_again[{all[index].site, all[index].bytes}];
    const auto added =
        std::ranges::find_if(again, [&](uint32_t i) { return step.LifeOf(i).end <= life.end; });
    step.Remove(all[index].bytes,
                {life.first, added == again.end() ? life.end - 1 : step.LifeOf(*added).end});
  }
  // The shards then exist from the first microbatch on, and later ones are added to them.
  for (const uint32_t index : found.shards)
    step.Add(all[index].bytes, {step.BirthOf(found.whole.front()), step.BirthOf(index) + 1});
}

}  // namespace

std::optional<Saving> ReduceEveryMicrobatch(const SavingInput& given) {
  // A pipeline's schedule turns the synchronisation off by itself.
  if (given.in_pipeline() || !given.advisor.HasRun({"torch", "distributed/fsdp/"}))
    return std::nullopt;
  const AccumulatedGradients found = FindAccumulated(given.recorded);
  const uint64_t whole_bytes = given.recorded.HighestOf(found.whole).bytes;
  const uint64_t shard_bytes = given.recorded.HighestOf(found.shards).bytes;
  if (shard_bytes == 0 || whole_bytes <= shard_bytes) return std::nullopt;

  v1::Finding finding = NewSaving("unsharded_gradients", given, given.recorded, found.whole);
  finding.set_summary(
      fmt::format("FSDP's gradient synchronisation is off while gradients accumulate, so the rank "
                  "keeps the unsharded gradients, {}, instead of its {} of shards.",
                  Bytes(whole_bytes), Bytes(shard_bytes)));
  finding.set_advice(fmt::format(
      "Let FSDP reduce the gradients in every microbatch: {}. The gradients then cross the network "
      "once for each microbatch, and not once for each step.",
      given.advisor.Clauses({Remedy::kReduceEveryMicrobatch})));
  return Saving{finding, ReduceInEachMicrobatch};
}

}  // namespace rankmem::diagnose

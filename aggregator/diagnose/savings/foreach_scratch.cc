// This check predicts what `foreach=False` saves for an optimizer that has no fused form. A foreach
// optimizer makes its temporaries for all parameters at once, and a loop for one at a time.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// A LoopScratch counts the temporaries of a parameter's size that an optimizer of torch holds at
// once. The first two numbers are those of its loop.
struct LoopScratch {
  std::string_view function;
  uint64_t of_this_parameter = 2;
  uint64_t of_the_one_before = 1;
  uint64_t with_foreach = 1;  // Options such as weight decay add as many to the loop as to this.
};

constexpr auto kLoopScratch = std::to_array<LoopScratch>({
    {"_multi_tensor_adadelta", 2, 1, 2},
    {"_multi_tensor_adafactor", 1, 1},
    {"_multi_tensor_adamax", 1, 0},
    {"_multi_tensor_asgd", 0, 0},
    {"_multi_tensor_nadam", 2, 1},
    {"_multi_tensor_radam", 5, 0},
    {"_multi_tensor_rmsprop", 1, 1},
    {"_multi_tensor_rprop", 3, 0},
});

LoopScratch LoopOf(const SiteTable& sites, SiteId site) {
  for (; site != 0; site = sites[site].parent) {
    const auto* const known =
        std::ranges::find(kLoopScratch, sites[site].name, &LoopScratch::function);
    if (known != kLoopScratch.end()) return *known;
  }
  return {};
}

std::vector<uint32_t> ForeachScratchOf(const WhatIf& step) {
  return step.Where([&](const Allocation& a) {
    const SiteTraits& site = step.traits()[a.site];
    return a.category == Category::kTemporary && site.foreach_optimizer && !site.fusable_optimizer;
  });
}

void LoopOverParameters(WhatIf& step) {
  const std::vector<uint32_t> scratch = ForeachScratchOf(step);
  if (scratch.empty()) return;
  const std::vector<Allocation>& all = step.chunk().allocations;
  // Each call of a foreach operator makes its results in the order of the parameters.
  std::map<SiteId, std::vector<uint32_t>> by_site;
  for (const uint32_t index : scratch) by_site[all[index].site].push_back(index);
  const auto& [site, results] = *std::ranges::max_element(
      by_site, {}, [&](const auto& entry) { return step.HighestOf(entry.second).bytes; });
  const LoopScratch loop = LoopOf(step.traits().sites(), site);
  const uint64_t copies =
      step.HighestOf(scratch).bytes / std::max<uint64_t>(step.HighestOf(results).bytes, 1);
  const uint64_t own = loop.of_this_parameter + copies - std::min(copies, loop.with_foreach);

  for (const uint32_t index : scratch) step.Remove(index);
  uint64_t before_bytes = 0;
  for (const uint32_t index : results) {
    const size_t birth = step.BirthOf(index);
    step.Add(own * all[index].bytes + loop.of_the_one_before * before_bytes, {birth, birth + 1});
    before_bytes = all[index].bytes;
  }
}

}  // namespace

std::optional<Saving> UpdateOneByOne(const SavingInput& given) {
  const std::vector<uint32_t> scratch = ForeachScratchOf(given.recorded);
  if (scratch.empty()) return std::nullopt;

  v1::Finding finding = NewSaving("optimizer_peak", given, given.recorded, scratch);
  finding.set_cause("foreach");
  finding.set_summary(
      fmt::format("The peak is in optimizer.step(), which updates all parameters at once and holds "
                  "{} of temporary tensors for that.",
                  Bytes(finding.bytes())));
  finding.set_advice(
      "Pass foreach=False to the optimizer's constructor. It then updates one parameter at a time, "
      "which is slower on a GPU if the parameters are many and small.");
  return Saving{finding, LoopOverParameters};
}

}  // namespace rankmem::diagnose

// This check predicts what `fused=True` saves. A fused optimizer needs no temporary tensors.
#include <fmt/format.h>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {

std::optional<Saving> FuseOptimizer(const SavingInput& given) {
  const auto scratch_of = [](const WhatIf& step) {
    return step.Where([&](const Allocation& a) {
      return a.category == Category::kTemporary && step.traits()[a.site].fusable_optimizer;
    });
  };
  const std::vector<uint32_t> scratch = scratch_of(given.recorded);
  if (scratch.empty()) return std::nullopt;

  v1::Finding finding = NewSaving("optimizer_peak", given, given.recorded, scratch);
  finding.set_summary(fmt::format(
      "The peak is in optimizer.step(), which holds {} of temporary tensors at that moment.",
      Bytes(finding.bytes())));
  finding.set_advice(
      "Pass fused=True to the optimizer's constructor, and remove any foreach argument.");
  return Saving{finding, [=](WhatIf& step) {
                  for (const uint32_t index : scratch_of(step)) step.Remove(index);
                }};
}

}  // namespace rankmem::diagnose

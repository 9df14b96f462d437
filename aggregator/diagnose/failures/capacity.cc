// This file has the advice for a failure whose cause is that the tensors are too large.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/failures/causes.h"
#include "aggregator/model/parts.h"

namespace rankmem::diagnose {
namespace {

constexpr uint64_t kMinTurnsOfALoop = 8;

const char* AdviceOnCategory(Category largest) {
  switch (largest) {
    case Category::kActivation:
    case Category::kInput:
    case Category::kAutogradDetail:
    case Category::kTemporary:
      return "Lower the batch size and make up for it with gradient accumulation, or use "
             "activation checkpointing.";
    case Category::kOptimizerState:
      return "Shard the optimizer state across ranks with ZeroRedundancyOptimizer or FSDP.";
    case Category::kUnknown:
      return "Check whether the step needs the tensors from the first listed lines, and delete "
             "those that it does not need.";
    default:
      return "Shard the model across ranks with FSDP, or train it in a smaller data type such as "
             "bfloat16.";
  }
}

// A pipeline accumulates gradients already, and its stages cannot share an optimizer's state.
const char* AdviceOnStage(Category largest) {
  switch (largest) {
    case Category::kActivation:
    case Category::kInput:
    case Category::kAutogradDetail:
    case Category::kTemporary:
      return "Make the microbatches smaller, choose a schedule that keeps fewer of them in flight, "
             "use activation checkpointing, or give this stage fewer layers.";
    case Category::kUnknown:
      return AdviceOnCategory(largest);
    default:
      return "Give this stage fewer layers, or shard it with FSDP among ranks of the same stage.";
  }
}

// A site has the path of its module, so many tensors from one site mean many calls of that module.
// The stacks of an imported file have no such paths.
bool HoldsManyForwardPasses(const Evidence& evidence, const FailedStep& failed) {
  uint64_t bytes = 0;
  for (const PeakPart& part : failed.held) {
    if (part.category == Category::kActivation && part.count >= kMinTurnsOfALoop &&
        evidence.traits()[part.site].in_model)
      bytes += part.bytes;
  }
  return !failed.rank.has_provenance() && bytes > failed.failure.live_bytes() / 2;
}

}  // namespace

std::string AdviceOnCapacity(const Evidence& evidence, const FailedStep& failed) {
  if (failed.failure.bytes() > failed.failure.live_bytes() &&
      !failed.failure.reading().has_library()) {
    return "Check the shape of the tensor that could not be allocated, or compute it in smaller "
           "pieces. It is larger than all other tensors together.";
  }
  // The weights of a model that was never finished have no role.
  std::vector<PeakPart> parts = failed.held;
  for (PeakPart& part : parts) {
    if (part.category == Category::kUnknown && evidence.traits()[part.site].builds_model)
      part.category = Category::kParameter;
  }
  const Breakdown held = BreakdownOf(parts);
  const Category largest = std::ranges::max(kCategories, {}, [&](Category c) { return held[c]; });
  // A stage holds many forward passes by design.
  if (!evidence.peers().Of(failed.rank.rank()).stages.empty()) return AdviceOnStage(largest);
  const char* advice = AdviceOnCategory(largest);
  if (!HoldsManyForwardPasses(evidence, failed)) return advice;
  return fmt::format(
      "Most activations are from many calls of the same modules. If a loop such as an evaluation "
      "keeps its outputs, run it under torch.no_grad(), and store only their .item(). Otherwise: "
      "{}",
      advice);
}

}  // namespace rankmem::diagnose

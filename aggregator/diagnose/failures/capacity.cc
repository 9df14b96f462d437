// This file has the advice for a failure whose cause is that the tensors are too large.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/advice/advisor.h"
#include "aggregator/diagnose/failures/causes.h"
#include "aggregator/model/parts.h"

namespace rankmem::diagnose {
namespace {

constexpr uint64_t kMinTurnsOfALoop = 8;

Advisor AdvisorAt(const Evidence& evidence, const FailedStep& failed) {
  std::vector<SiteId> sites = {failed.request.value_or(0)};
  for (const PeakPart& part : failed.held) sites.push_back(part.site);
  for (const Trace::Block& block : failed.trace.blocks) sites.push_back(block.site);
  return {evidence.traits(), sites};
}

// Returns the advice for a request that a framework has made while it evaluated or generated. That
// has a batch size of its own, and keeps no activations. For any other request it returns nothing.
std::string AdviceOnInference(const Evidence& evidence, const FailedStep& failed) {
  const Advisor of_request(evidence.traits(), std::array{failed.request.value_or(0)});
  if (!of_request.HasSetting(Remedy::kSmallerInference)) return "";
  const std::string advice = of_request.Sentence({Remedy::kSmallerInference});
  const std::string first = AdvisorAt(evidence, failed).Sentence({Remedy::kOffloadPredictions});
  return first.empty() || failed.device == kCpu ? advice
                                                : first + " If that is not enough: " + advice;
}

std::string AdviceOnOptimizerState(const Advisor& advisor, Device device) {
  if (!advisor.IsInUse(Remedy::kShardOptimizer)) return advisor.Sentence({Remedy::kShardOptimizer});
  return "The optimizer state is sharded already. " +
         (device == kCpu ? advisor.Sentence({Remedy::kMoreShards})
                         : advisor.Sentence({Remedy::kMoreShards, Remedy::kOffloadOptimizer}));
}

std::string AdviceOnCategory(const Advisor& advisor, Category largest, Device device) {
  switch (largest) {
    case Category::kActivation:
    case Category::kInput:
    case Category::kAutogradDetail:
    case Category::kTemporary:
      return advisor.Sentence({Remedy::kSmallerBatch, Remedy::kCheckpointActivations});
    case Category::kOptimizerState:
      return AdviceOnOptimizerState(advisor, device);
    case Category::kUnknown:
      return "Check whether the step needs the tensors from the first listed lines, and delete "
             "those that it does not need.";
    default:
      if (largest == Category::kCommunication && advisor.HasSetting(Remedy::kSmallerBuckets))
        return advisor.Sentence({Remedy::kSmallerBuckets});
      return advisor.IsInUse(Remedy::kShardModel)
                 ? "The model is sharded already. " + advisor.Sentence({Remedy::kMoreShards})
                 : advisor.Sentence({Remedy::kShardModel});
  }
}

// A pipeline accumulates gradients already, and its stages cannot share an optimizer's state.
std::string AdviceOnStage(const Advisor& advisor, Category largest, Device device) {
  switch (largest) {
    case Category::kActivation:
    case Category::kInput:
    case Category::kAutogradDetail:
    case Category::kTemporary:
      return advisor.Sentence({Remedy::kSmallerMicrobatches, Remedy::kFewerInFlight,
                               Remedy::kCheckpointActivations, Remedy::kFewerLayers});
    case Category::kUnknown:
      return AdviceOnCategory(advisor, largest, device);
    default:
      return advisor.Sentence({Remedy::kFewerLayers, Remedy::kShardStage});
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
  if (std::string advice = AdviceOnInference(evidence, failed); !advice.empty()) return advice;
  const Advisor advisor = AdvisorAt(evidence, failed);
  if (failed.failure.bytes() > failed.failure.live_bytes() &&
      !failed.failure.reading().has_library()) {
    // The logits of a large batch are such a tensor, and so is DeepSpeed's bucket by default.
    const SiteTraits& request = evidence.traits()[failed.request.value_or(0)];
    const Remedy remedy = request.communication ? Remedy::kSmallerBuckets : Remedy::kSmallerBatch;
    const bool has_setting =
        (request.communication || request.in_model) && advisor.HasSetting(remedy);
    return "Check the shape of the tensor that could not be allocated, or compute it in smaller "
           "pieces. It is larger than all other tensors together." +
           (has_setting ? " " + advisor.Sentence({remedy}) : "");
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
  if (!evidence.peers().Of(failed.rank.rank()).stages.empty())
    return AdviceOnStage(advisor, largest, failed.device);
  std::string advice = AdviceOnCategory(advisor, largest, failed.device);
  if (!HoldsManyForwardPasses(evidence, failed)) return advice;
  return fmt::format(
      "Most activations are from many calls of the same modules. If a loop such as an evaluation "
      "keeps its outputs, run it under torch.no_grad(), and store only their .item(). Otherwise: "
      "{}",
      advice);
}

std::string AdviceOnLargerBatch(const Evidence& evidence, const FailedStep& failed) {
  if (std::string advice = AdviceOnInference(evidence, failed); !advice.empty()) return advice;
  return AdvisorAt(evidence, failed)
      .Sentence({Remedy::kShorterSamples, Remedy::kCheckpointActivations});
}

}  // namespace rankmem::diagnose

// This check predicts what it saves to keep frozen weights in 16 bits. Under autocast, the copies
// that it makes of them go away too. Otherwise the frozen layers then compute in 16 bits, so their
// results shrink.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

class HalfPrecision {
 public:
  HalfPrecision(const TracedStep& trace, const SiteTraitsTable& traits, const Weights& weights)
      : trace_(trace), is_half_(trace.size()), fates_(trace.size()) {
    for (uint32_t index = 0; index < trace.chunk().carried; ++index) {
      if (!weights.IsFrozen(trace[index]) || !IsFloat32(index)) continue;
      is_half_[index] = true;
      names_.insert(weights.NameOf(trace[index]));
    }
    for (const TracedCall& call : trace.calls()) {
      if (traits[call.site].in_forward() || traits[call.site].recomputing) DropCopies(call);
    }
    if (!under_autocast_) ShrinkResults(traits);
  }

  const std::set<std::string_view>& names() const { return names_; }
  bool under_autocast() const { return under_autocast_; }
  // These are the fates of all but the weights themselves.
  const std::vector<Fate>& fates() const { return fates_; }

 private:
  bool IsFloat32(uint32_t index) const { return trace_.TensorOf(index).dtype() == "float32"; }

  void DropCopies(const TracedCall& call) {
    for (const uint32_t weight : call.reads) {
      if (!is_half_[weight]) continue;
      for (const uint32_t index : call.makes) {
        if (!trace_.IsWeight(index) || 2 * trace_[index].bytes != trace_[weight].bytes) continue;
        fates_[index].scale = 0;
        under_autocast_ = true;
      }
    }
  }

  void ShrinkResults(const SiteTraitsTable& traits) {
    const SiteTable& sites = traits.sites();
    std::set<SiteId> callers;
    for (const TracedCall& call : trace_.calls()) {
      const SiteTraits& site = traits[call.site];
      if (!site.in_model || (site.in_backward && !site.recomputing)) continue;
      const auto is_trained = [&](uint32_t i) { return trace_.IsWeight(i) && !is_half_[i]; };
      // A trained layer needs its input in 32 bits, and so does code that converts it to float32,
      // which allocates nothing as long as it is that already.
      if (std::ranges::any_of(call.reads, is_trained) ||
          (call.name == "aten::to" && call.makes.empty())) {
        for (const uint32_t index : call.reads) fates_[index].scale = 1;
      } else if (call.name != "aten::cross_entropy_loss" &&
                 std::ranges::any_of(call.reads, [&](uint32_t i) { return is_half_[i]; })) {
        callers.insert(call.caller);
        for (const uint32_t index : call.makes) Shrink(index);
      }
    }
    for (uint32_t index = trace_.chunk().carried; index < trace_.size(); ++index) {
      const Frame& node = sites[trace_[index].site];
      if (node.kind == v1::FRAME_KIND_BACKWARD && callers.contains(node.parent)) Shrink(index);
    }
  }

  void Shrink(uint32_t index) {
    if (!IsFloat32(index)) return;
    is_half_[index] = true;
    fates_[index].scale = 0.5;
  }

  const TracedStep& trace_;
  std::vector<bool> is_half_;
  std::vector<Fate> fates_;
  std::set<std::string_view> names_;
  bool under_autocast_ = false;
};

std::vector<uint32_t> ParametersNamed(const std::set<std::string_view>& names, const WhatIf& step) {
  return step.Where([&](const Allocation& a) {
    return a.category == Category::kParameter &&
           names.contains(step.traits().sites()[a.tensor].name);
  });
}

// DDP's constructor broadcasts all weights in flat copies, which shrink in the same proportion.
void HalveWeights(const std::set<std::string_view>& names, WhatIf& step) {
  const auto shrink = [&](uint32_t index, double share) {
    const auto bytes = static_cast<double>(step.chunk().allocations[index].bytes);
    step.Remove(static_cast<uint64_t>(share * bytes), step.LifeOf(index));
  };
  const std::vector<uint32_t> frozen = ParametersNamed(names, step);
  for (const uint32_t index : frozen) shrink(index, 0.5);
  if (frozen.empty() || step.chunk().step > 0) return;
  const auto all =
      step.Where([](const Allocation& a) { return a.category == Category::kParameter; });
  const double share = static_cast<double>(step.HighestOf(frozen).bytes) /
                       static_cast<double>(step.HighestOf(all).bytes);
  const auto is_broadcast = [&](const Allocation& a) {
    return a.category == Category::kCommunication &&
           Advisor(step.traits(), std::array{a.site}).HasRun(kBroadcastOfWeights);
  };
  for (const uint32_t index : step.Where(is_broadcast)) shrink(index, share / 2);
}

}  // namespace

std::optional<Saving> HalveFrozenWeights(const SavingInput& given) {
  if (!given.trace) return std::nullopt;
  const HalfPrecision half(*given.trace, given.evidence.traits(), given.weights);
  const std::vector<uint32_t> frozen = ParametersNamed(half.names(), given.recorded);
  // The weights must matter by themselves, since 16 bits for the activations is other advice.
  if (given.recorded.HighestOf(frozen).bytes / 2 <
      Significant(given.evidence.thresholds().saving(), given.recorded.TrainingPeak().bytes))
    return std::nullopt;

  v1::Finding finding = NewSaving("frozen_float32_weights", given, given.recorded, frozen);
  const std::string modules = given.weights.ModulesOf(half.names());
  finding.set_summary(fmt::format(
      "{} of weights{} are float32, though they get no gradients, and no traced step "
      "updates them.{}",
      Bytes(finding.bytes()), modules.empty() ? "" : " in " + modules,
      half.under_autocast() ? " Autocast makes 16-bit copies of them in each forward pass." : ""));
  finding.set_advice(fmt::format(
      "Keep the frozen weights in {}, and the trained ones in float32: {}. {}",
      half.under_autocast() ? "autocast's type, such as bfloat16" : "bfloat16",
      given.advisor.Clauses({Remedy::kHalveFrozenWeights}),
      half.under_autocast()
          ? "Matrix products use that precision already, but other frozen weights lose some."
          : "Convert the inputs and outputs of those layers to match. They then compute with about "
            "three significant digits, so check the model's quality. That is slow on a CPU or GPU "
            "without bfloat16 instructions."));
  return Saving{finding, [trace = given.trace, half](WhatIf& step) {
                  HalveWeights(half.names(), step);
                  trace->Apply(half.fates(), step);
                }};
}

}  // namespace rankmem::diagnose

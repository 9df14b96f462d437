// This check finds weights that require gradients though no optimizer trains them, as those of a
// teacher or a reference model do unless they are frozen. It predicts what freezing them saves:
// their gradients, and the activations that autograd keeps only for those.
//
// Freezing is always safe. torch.no_grad() is advised only if no gradient has to pass through the
// module on its way to a trained weight.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

class NeedlessGraph {
 public:
  NeedlessGraph(const TracedStep& trace, const SiteTraitsTable& traits, const Weights& weights)
      : trace_(trace),
        traits_(traits),
        weights_(weights),
        is_needless_(trace.calls().size()),
        fates_(trace.size()) {
    for (const Allocation& a : trace.chunk().allocations) {
      if (a.category != Category::kGradient || !weights.IsUntrained(a)) continue;
      names_.insert(weights.NameOf(a));
      is_clipped_ |= weights.IsClipped(a);
    }
    FollowBackward();
    FollowForward();
    for (uint32_t index = trace.chunk().carried; index < trace.size(); ++index) FreeEarly(index);
  }

  // Returns the names of the weights that are to be frozen.
  const std::set<std::string_view>& names() const { return names_; }
  const std::vector<Fate>& fates() const { return fates_; }
  bool passes_gradients_on() const { return passes_gradients_on_; }
  bool is_clipped() const { return is_clipped_; }

 private:
  bool IsUntrainedParameter(uint32_t index) const {
    return trace_[index].category == Category::kParameter && weights_.IsUntrained(trace_[index]);
  }

  bool IsUsedOutsideBackward(uint32_t index) const {
    return std::ranges::any_of(trace_.UsersOf(index), [&](uint32_t user) {
      return !traits_[trace_.calls()[user].site].in_backward;
    });
  }

  // A call is needless if it builds a graph, and none of its operands needs a gradient.
  void FollowForward() {
    std::vector<bool> needs_gradient(trace_.size());
    for (uint32_t index = 0; index < trace_.size(); ++index) {
      const Allocation& a = trace_[index];
      // A compiled graph and an earlier step may have made a tensor from anything.
      const bool of_unknown_origin = a.category == Category::kActivation &&
                                     (trace_.MakerOf(index) == nullptr || traits_[a.site].compiled);
      needs_gradient[index] =
          a.category == Category::kParameter ? !weights_.IsUntrained(a) : of_unknown_origin;
    }
    std::set<std::string_view> on_the_way;
    for (size_t position = 0; position < trace_.calls().size(); ++position) {
      const TracedCall& call = trace_.calls()[position];
      if (!call.builds_graph || !traits_[call.site].in_forward()) continue;
      const bool needed =
          needed_nodes_.contains(call.caller) ||
          std::ranges::any_of(call.reads, [&](uint32_t i) { return needs_gradient[i]; });
      is_needless_[position] = !needed;
      for (const uint32_t index : call.reads) {
        if (IsUntrainedParameter(index))
          (needed ? on_the_way : names_).insert(weights_.NameOf(trace_[index]));
      }
      for (const auto* results : {&call.makes, &call.writes}) {
        for (const uint32_t index : *results) needs_gradient[index] = needed;
      }
    }
    passes_gradients_on_ = std::ranges::any_of(
        on_the_way, [&](std::string_view name) { return names_.contains(name); });
  }

  static bool AnyResult(const TracedCall& call, const std::vector<bool>& flags) {
    const auto is_set = [&](uint32_t index) { return flags[index]; };
    return std::ranges::any_of(call.makes, is_set) || std::ranges::any_of(call.writes, is_set);
  }

  // A call in backward is needless if all that it computes ends in the untrained gradients.
  void FollowBackward() {
    std::vector<bool> for_untrained(trace_.size());
    std::vector<bool> for_others(trace_.size());
    for (uint32_t index = 0; index < trace_.size(); ++index) {
      if (trace_[index].category == Category::kGradient)
        (weights_.IsUntrained(trace_[index]) ? for_untrained : for_others)[index] = true;
      else if (traits_[trace_[index].site].in_backward)
        for_others[index] = IsUsedOutsideBackward(index);  // as a result of torch.autograd.grad is
    }
    for (size_t position = trace_.calls().size(); position-- > 0;) {
      const TracedCall& call = trace_.calls()[position];
      const SiteTraits& site = traits_[call.site];
      if (!site.in_backward || site.communication) continue;
      const bool needed = AnyResult(call, for_others);
      if (!needed && !AnyResult(call, for_untrained)) continue;
      is_needless_[position] = !needed;
      if (needed) needed_nodes_.insert(traits_.sites()[call.caller].parent);
      for (const uint32_t index : call.reads) (needed ? for_others : for_untrained)[index] = true;
      for (const uint32_t index : call.makes) {
        DropIfNeedless(index, for_others[index] || (needed && !for_untrained[index]));
      }
    }
  }

  void DropIfNeedless(uint32_t index, bool is_needed) {
    if (!is_needed && trace_[index].category != Category::kGradient) fates_[index].scale = 0;
  }

  // Frees a result of a forward pass after its last use there, if only a needless graph holds it.
  void FreeEarly(uint32_t index) {
    const TracedCall* maker = trace_.MakerOf(index);
    if (!maker || !traits_[maker->site].in_forward() || !traits_[maker->site].in_model) return;
    uint32_t last_use = maker->next_allocation;
    bool only_for_needless = is_needless_[maker - trace_.calls().data()];
    for (const uint32_t position : trace_.UsersOf(index)) {
      const TracedCall& call = trace_.calls()[position];
      const SiteTraits& site = traits_[call.site];
      if (!site.in_backward) {
        // A variable may hold what the model returns.
        if (site.model_call != traits_[maker->site].model_call) return;
        last_use = call.next_allocation;
      } else if (is_needless_[position]) {
        only_for_needless = true;
      } else if (!call.makes.empty()) {
        return;
      }
    }
    if (only_for_needless) fates_[index].freed_before = last_use;
  }

  const TracedStep& trace_;
  const SiteTraitsTable& traits_;
  const Weights& weights_;
  std::vector<bool> is_needless_;  // by call
  std::set<SiteId> needed_nodes_;  // the forward sites whose backward calls are needed
  std::vector<Fate> fates_;
  std::set<std::string_view> names_;
  bool passes_gradients_on_ = false;
  bool is_clipped_ = false;
};

}  // namespace

std::optional<Saving> TurnAutogradOff(const SavingInput& given) {
  if (!given.trace) return std::nullopt;
  const NeedlessGraph graph(*given.trace, given.evidence.traits(), given.weights);
  if (graph.names().empty()) return std::nullopt;
  const auto is_needless = [&weights = given.weights](const Allocation& a) {
    return a.category == Category::kGradient && weights.IsUntrained(a);
  };
  std::vector<uint32_t> needless = given.trace->Affected(graph.fates(), given.recorded);
  std::ranges::copy(given.recorded.Where(is_needless), std::back_inserter(needless));

  v1::Finding finding = NewSaving("needless_autograd", given, given.recorded, needless);
  const std::string modules = given.weights.ModulesOf(graph.names());
  finding.set_summary(fmt::format(
      "{} require gradients, but no optimizer trains them. Autograd holds {} for those gradients.",
      modules.empty()
          ? fmt::format("{} weights, such as `{}`,", graph.names().size(), *graph.names().begin())
          : "The weights of " + modules,
      Bytes(finding.bytes())));
  finding.set_advice(fmt::format(
      "Freeze them with requires_grad_(False) as soon as they are made{} If they are meant to be "
      "trained, give them to an optimizer instead.{}",
      graph.passes_gradients_on() ? ". Do not use torch.no_grad(), since gradients that the "
                                    "program needs pass through them."
                                  : ", or run their forward pass under torch.no_grad().",
      graph.is_clipped() ? " Gradient clipping now counts their gradients, and would no longer."
                         : ""));
  return Saving{finding, [trace = given.trace, fates = graph.fates(), is_needless](WhatIf& step) {
                  trace->Apply(fates, step);
                  for (const uint32_t index : step.Where(is_needless)) step.Remove(index);
                }};
}

}  // namespace rankmem::diagnose

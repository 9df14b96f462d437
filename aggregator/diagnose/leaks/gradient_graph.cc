// After `backward(create_graph=True)`, each `.grad` has an autograd graph. If the next pass adds to
// that `.grad`, the new graph holds the old one, and so on for all steps.
#include <algorithm>

#include "aggregator/diagnose/findings.h"
#include "aggregator/diagnose/leaks/causes.h"
#include "aggregator/model/parts.h"

namespace rankmem::diagnose {
namespace {

// Grad mode is on in backward only for recomputation, which makes no gradients, and for
// `create_graph`.
bool IsGradientWithGraph(const Allocation& allocation, const SiteTraitsTable& traits) {
  return allocation.category == Category::kGradient && traits[allocation.site].recomputing;
}

// Returns the first site of a pass that makes such gradients while older ones are alive.
std::optional<SiteId> FindPassOntoOldGraphs(const Chunk& chunk, const SiteTraitsTable& traits) {
  int64_t live = std::ranges::count_if(
      std::span(chunk.allocations).first(chunk.carried),
      [&](const Allocation& allocation) { return IsGradientWithGraph(allocation, traits); });
  bool in_backward = false;
  std::optional<SiteId> pass;
  for (const Event& event : chunk.events) {
    if (!event.adds() && !event.frees()) continue;
    const Allocation& allocation = chunk.allocations[event.subject];
    if (event.adds() && !std::exchange(in_backward, traits[allocation.site].in_backward))
      pass = live > 0 ? std::optional(allocation.site) : std::nullopt;
    if (!IsGradientWithGraph(allocation, traits)) continue;
    if (event.adds() && pass) return pass;
    live += event.adds() ? 1 : -1;
  }
  return std::nullopt;
}

}  // namespace

std::optional<LeakCause> CauseIsGradientGraph(const Leak& leak) {
  const bool has_parts_of_backward = std::ranges::any_of(
      leak.parts, [&](const PeakPart& part) { return leak.traits[part.site].recomputing; });
  if (!leak.gain || !has_parts_of_backward) return std::nullopt;
  const std::optional<SiteId> pass = FindPassOntoOldGraphs(*leak.gain, leak.traits);
  if (!pass) return std::nullopt;
  // Unless it is given one, a pass begins by allocating the loss's gradient where it is called.
  std::vector<v1::Site> lines;
  if (!leak.traits[*pass].recomputing)
    lines.push_back(SiteOfLine(leak.traits.sites(), *pass, 0, "autograd_graph"));
  return LeakCause{
      "gradient_graphs",
      "backward(create_graph=True) gives each .grad an autograd graph, which holds the graph of "
      "the .grad before it. Use torch.autograd.grad instead, or set each .grad to None after use, "
      "as optimizer.zero_grad() does. Zeroing .grad.data is not enough.",
      lines};
}

}  // namespace rankmem::diagnose

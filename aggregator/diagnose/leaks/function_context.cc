// A custom autograd Function that stores its output as an attribute of `ctx` makes a cycle: the
// output holds its node, and the node is `ctx`. A backward pass frees only what was saved with
// `save_for_backward`.
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "aggregator/analysis/operator_calls.h"
#include "aggregator/diagnose/leaks/causes.h"

namespace rankmem::diagnose {
namespace {

// Returns the site that has applied the Function whose `forward` allocates at `site`, or 0. torch's
// own Functions do not count, nor do those that run whole modules, as checkpointing does.
SiteId FunctionAround(const SiteTable& sites, SiteId site) {
  for (; site != 0; site = sites[site].parent) {
    const Frame& frame = sites[site];
    if (frame.kind == v1::FRAME_KIND_BACKWARD || frame.name == "_call_impl") return 0;
    if (frame.name == "forward" && sites[frame.parent].name != "_call_impl")
      return PathInPackage(frame.file, "torch").empty() ? frame.parent : 0;
  }
  return 0;
}

// Does the same for a site in a Function's `backward`.
SiteId FunctionOfBackward(const SiteTable& sites, SiteId site) {
  bool is_in_python = false;
  for (; site != 0 && sites[site].kind != v1::FRAME_KIND_BACKWARD; site = sites[site].parent)
    is_in_python |= sites[site].name == "backward";
  return is_in_python ? FunctionAround(sites, sites[site].parent) : 0;
}

// Returns the sites whose tensors a Function's `forward` has left for its own `backward`.
absl::flat_hash_set<SiteId> SitesLeftForBackward(const Chunk& traced, const SiteTable& sites) {
  absl::flat_hash_set<SiteId> left;
  for (const OperatorCall& call : FindOperatorCalls(traced, sites)) {
    const SiteId function = FunctionOfBackward(sites, call.site);
    for (const uint32_t index : call.reads) {
      const SiteId site = traced.allocations[index].site;
      if (function != 0 && FunctionAround(sites, site) == function) left.insert(site);
    }
  }
  return left;
}

// A Function's output may also have been saved properly, and then be kept in a list.
bool IsHeldByGraph(const Leak& leak) {
  if (leak.holder) return leak.holder->chain().starts_with("ctx");
  return leak.graphs_grow ||
         (leak.gain && std::ranges::any_of(leak.gain->allocations, &Allocation::collected));
}

}  // namespace

std::optional<LeakCause> CauseIsFunctionContext(const Leak& leak) {
  const SiteTable& sites = leak.traits.sites();
  const auto in_function = [&](const PeakPart& part) {
    return FunctionAround(sites, part.site) != 0;
  };
  if (!leak.traced || !leak.Mostly(in_function) || !IsHeldByGraph(leak)) return std::nullopt;
  const absl::flat_hash_set<SiteId> left = SitesLeftForBackward(*leak.traced, sites);
  if (!leak.Mostly([&](const PeakPart& part) { return left.contains(part.site); }))
    return std::nullopt;
  return LeakCause{
      "function_context",
      "A custom autograd Function leaves these tensors for its backward, and they outlive it. An "
      "output that is stored as an attribute of ctx forms a reference cycle with the graph. Call "
      "ctx.save_for_backward(...) in forward instead, and read ctx.saved_tensors in backward."};
}

}  // namespace rankmem::diagnose

#include "aggregator/diagnose/savings/last_uses.h"

#include <algorithm>
#include <set>

namespace rankmem::diagnose {
namespace {

// The loss itself outlives the backward pass too, and must not be deleted before it.
constexpr uint64_t kMaxBytesOfALoss = 4096;

// Returns whether a call outside backward can only be one that logs or measures the iteration.
bool EndsAnIteration(const TracedStep& trace, const TracedCall& call, const SiteTraits& site) {
  const auto feeds_a_model = [&](uint32_t index) {
    return trace[index].category == Category::kInput ||
           trace[index].category == Category::kParameter;
  };
  return site.in_forward() && !site.in_model && std::ranges::none_of(call.makes, feeds_a_model) &&
         std::ranges::none_of(call.writes, feeds_a_model);
}

// Notes the uses of a tensor that `own` has made, or else the step before. Returns false if a later
// microbatch needs the tensor.
bool NoteLastUse(const TracedStep& trace, const SiteTraitsTable& traits, uint32_t index,
                 const Microbatch* own, LastUse& last) {
  const std::vector<Microbatch>& all = trace.microbatches();
  const size_t next = own ? own - all.data() + 1 : 0;
  const uint32_t next_first = next < all.size() ? all[next].first : trace.size();
  for (const uint32_t position : trace.UsersOf(index)) {
    const TracedCall& call = trace.calls()[position];
    const SiteTraits& site = traits[call.site];
    if (own && site.in_backward && call.next_allocation <= own->end) {
      last.into_backward =
          std::max(last.into_backward + own->backward, call.next_allocation) - own->backward;
    } else if (own && call.next_allocation <= own->backward) {
      // A custom function may save the tensor for a kernel that is no operator.
      if (call.builds_graph && call.is_custom()) last.into_backward = own->end - own->backward;
    } else if (call.next_allocation <= next_first && EndsAnIteration(trace, call, site)) {
      last.after_backward = true;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

std::vector<uint32_t> ResultsOfForward(const WhatIf& step) {
  return step.Where([&](const Allocation& a) {
    return (a.category == Category::kActivation || a.category == Category::kInput ||
            a.category == Category::kUnknown) &&
           step.traits()[a.site].in_forward() && a.bytes > kMaxBytesOfALoss;
  });
}

const Microbatch* OutlivedBy(uint32_t index, const WhatIf& step,
                             const std::vector<Microbatch>& microbatches) {
  const auto own = std::ranges::upper_bound(microbatches, index, {}, &Microbatch::backward);
  const bool outlives = own != microbatches.end() && index >= own->first &&
                        step.LifeOf(index).end > step.BirthOf(own->end - 1);
  return outlives ? &*own : nullptr;
}

std::map<SiteId, LastUse> FindLastUses(std::span<const TracedStep> traces,
                                       const SiteTraitsTable& traits, Device device) {
  std::map<SiteId, LastUse> last_uses;
  std::set<SiteId> seen_in_use;
  std::set<SiteId> needed;
  for (const TracedStep& trace : traces) {
    const WhatIf step(trace.chunk(), traits, device);
    for (const uint32_t index : ResultsOfForward(step)) {
      const Allocation& a = trace[index];
      const bool carried = index < trace.chunk().carried;
      const Microbatch* own = OutlivedBy(index, step, trace.microbatches());
      if (!own && !carried) continue;
      // A tensor that lasts for a whole step is kept on purpose, or is a leak. Autocast's cache is
      // what holds the copy of a weight.
      if ((carried && !a.freed) || a.collected || trace.IsWeight(index) ||
          !NoteLastUse(trace, traits, index, own, last_uses[a.site]))
        needed.insert(a.site);
      // Memory that no operator is ever given must be used in a way that traces do not show.
      if (own && trace.Covers(*own) && !trace.UsersOf(index).empty()) seen_in_use.insert(a.site);
    }
  }
  std::erase_if(last_uses, [&](const auto& entry) {
    return needed.contains(entry.first) || !seen_in_use.contains(entry.first);
  });
  return last_uses;
}

}  // namespace rankmem::diagnose

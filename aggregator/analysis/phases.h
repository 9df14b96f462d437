// A phase is the part of a training step in which an allocation is made: data loading, forward,
// backward, the optimizer, or anything else. PhaseFollower works out the phase of each allocation
// on one device. Summarize and the timeline query each make their own, and use it on one thread.
#pragma once

#include <cstdint>

#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// The order is that of the fields of v1::PhaseBytes.
enum Phase : uint8_t { kDataLoading, kForward, kBackward, kOptimizer, kOther, kPhaseCount };

class PhaseFollower {
 public:
  // Returns the phase of the next allocation. Pass the allocations in order, with their categories.
  Phase Next(const Allocation& allocation, const SiteTraits& site) {
    const Phase phase = PhaseOf(allocation, site);
    if (phase != kOther && !site.in_loader) certain_ = phase;  // a loader may have its own thread
    return phase;
  }

 private:
  Phase PhaseOf(const Allocation& allocation, const SiteTraits& site) const {
    if (site.in_optimizer) return kOptimizer;
    if (site.in_backward) return kBackward;
    if (site.in_loader) return kDataLoading;
    if (site.in_model || allocation.category == Category::kActivation) return kForward;
    if (allocation.category != Category::kInput) return kOther;
    // An input that is allocated after the model has begun to run, such as the shifted labels of a
    // loss, belongs to the forward phase.
    return certain_ == kForward ? kForward : kDataLoading;
  }

  Phase certain_ = kOther;  // the latest phase other than kOther, outside data loaders
};

}  // namespace rankmem

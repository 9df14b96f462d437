#pragma once

#include <cstdint>

#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// In the order of v1::PhaseBytes.
enum Phase : uint8_t { kDataLoading, kForward, kBackward, kOptimizer, kOther, kPhaseCount };

// Tells the phase of each allocation of one device. It must be shown them in order, categorized.
class PhaseFollower {
 public:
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
    // An input that is made after the model has begun to run, such as a loss's shifted labels.
    return certain_ == kForward ? kForward : kDataLoading;
  }

  Phase certain_ = kOther;  // the last phase that was
};

}  // namespace rankmem

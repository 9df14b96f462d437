// FindLastUses finds the results of a forward pass that outlive its backward pass, though no later
// microbatch uses them. Autograd has let go of them by then, so the program holds them. The
// function keeps no state, so any thread may call it.
#pragma once

#include <map>
#include <span>

#include "aggregator/diagnose/savings/traced_step.h"

namespace rankmem::diagnose {

struct LastUse {
  bool after_backward = false;  // The program uses the tensor then, as for a metric.
  // Autograd has saved the tensor, and needs it for so many allocations of the backward pass.
  uint32_t into_backward = 0;
};

// Returns the last use of such tensors, by their site. A use in any of the traces counts.
std::map<SiteId, LastUse> FindLastUses(std::span<const TracedStep> traces,
                                       const SiteTraitsTable& traits, Device device);

// Returns the allocations that are batches or results of a forward pass, or may be.
std::vector<uint32_t> ResultsOfForward(const WhatIf& step);

// Returns the microbatch that has made an allocation in its forward pass, if the allocation is
// still live at the end of its backward pass. Otherwise it returns null.
const Microbatch* OutlivedBy(uint32_t index, const WhatIf& step,
                             const std::vector<Microbatch>& microbatches);

}  // namespace rankmem::diagnose

#pragma once

#include <span>

#include "aggregator/analysis/operator_calls.h"
#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// Follows values through a chunk's operators, and sets Allocation::proven where that shows
//
//   a parameter:   a leaf of the autograd graph that is updated from a gradient;
//   a temporary:   scratch of an update that is written by hand;
//   an input:      it feeds the model and depends on no parameter;
//   an activation: it depends on a parameter, and the model makes or uses it.
//
// What it does not show stays as it was, so a step that is only partly traced does no harm. It
// starts from the allocations' present categories.
void FollowDataFlow(std::span<const OperatorCall> calls, const SiteTraitsTable& traits,
                    Chunk& chunk);

}  // namespace rankmem

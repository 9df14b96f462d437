// FollowDataFlow categorizes allocations by data flow, that is, by which tensors each operator of a
// traced step reads and writes. This reveals four categories that a call stack alone cannot:
//
//   a parameter   is a leaf of the autograd graph that is updated from a gradient;
//   a temporary   is an intermediate result of an update that is written by hand;
//   an input      feeds the model and depends on no parameter;
//   an activation depends on a parameter, and the model makes or uses it.
//
// The Categorizer calls FollowDataFlow. The function keeps no state, so any thread may call it.
#pragma once

#include <span>

#include "aggregator/analysis/operator_calls.h"
#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// Sets Allocation::proven wherever the calls show a category, starting from the allocations'
// present categories. Other allocations stay as they are, so a step that is only partly traced does
// no harm.
void FollowDataFlow(std::span<const OperatorCall> calls, const SiteTraitsTable& traits,
                    Chunk& chunk);

}  // namespace rankmem

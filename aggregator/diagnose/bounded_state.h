// Gradients and optimizer state may grow for many steps, as they do when layers are unfrozen one by
// one, when experts get their first tokens late, or when L-BFGS fills its history. They are no
// leak, because the model or the optimizer's settings bound them. The function here keeps no state,
// and runs on the thread of the diagnosis.
#pragma once

#include <vector>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// Returns `live` without the tensors that are bounded in this way. Precondition: `live` has all
// allocations of one device at the end of a step.
std::vector<PeakPart> WithoutBoundedState(std::vector<PeakPart> live, const Evidence& evidence);

}  // namespace rankmem::diagnose

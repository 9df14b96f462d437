// More activations than usual suggest a longer batch. On a rank with experts they may also come
// from routing, so the checks for imbalance and for spikes both ask here before they blame the
// batch. The function keeps no state, and runs on the thread of the diagnosis.
#pragma once

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// Compares the finding's step on `series` with `usual_step` on `usual`. If routing may explain the
// difference, it replaces the finding's cause and advice, and returns true.
bool AdviseOnRouting(Evidence& evidence, const TimeSeries& series, const TimeSeries& usual,
                     uint64_t usual_step, v1::Finding& finding);

}  // namespace rankmem::diagnose

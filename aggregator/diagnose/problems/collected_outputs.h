// The checks for evaluations and for loops without an optimizer share this function, so that they
// give the same advice. It keeps no state, and runs on the thread of the diagnosis.
#pragma once

#include <span>
#include <string>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// Returns how to keep less of the outputs in `parts`, in the terms of the framework that does so.
std::string AdviceOnCollectedOutputs(const Evidence& evidence, std::span<const PeakPart> parts,
                                     Device device);

}  // namespace rankmem::diagnose

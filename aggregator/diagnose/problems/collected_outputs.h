// The checks for evaluations and for loops without an optimizer share these functions, so that they
// give the same advice on collected outputs. They keep no state, and run on the thread of the
// diagnosis.
#pragma once

#include <span>
#include <string>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// Returns the setting with which a framework keeps less of the outputs in `parts`. It is empty if
// the loop that collects them is the user's own.
std::string SettingForOutputs(const Evidence& evidence, std::span<const PeakPart> parts,
                              Device device);

// Returns what to change in a loop of the user's own.
std::string AdviceOnOutputs(Device device);

}  // namespace rankmem::diagnose

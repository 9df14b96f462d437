// These functions interpret the end of a rank that did not exit normally, so that the diagnosis and
// the command line agree on it. They keep no state, so any thread may call them.
#pragma once

#include <string>

#include "rankmem/v1/figures.pb.h"

namespace rankmem {

// Returns whether the rank ended by a signal with which launchers, schedulers and users stop a job.
bool WasAskedToStop(const v1::Rank& rank);

// Returns text such as `was stopped by SIGTERM`, to follow the rank's name.
// Precondition: the rank's ending is ENDING_VANISHED.
std::string HowItVanished(const v1::Rank& rank);

}  // namespace rankmem

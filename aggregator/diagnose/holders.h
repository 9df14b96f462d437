// AddHolders says what keeps a finding's memory alive, where a census of one of its ranks has found
// that out. Diagnose calls it on its own thread, after the checks. It keeps no state.
#pragma once

#include <vector>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// Sets the `holders` of each problem, and has the advice name them. It removes a leak whose holders
// will stop growing by themselves. Precondition: the problems have their `steps_left`.
void AddHolders(Evidence& evidence, std::vector<v1::Finding>& problems);

}  // namespace rankmem::diagnose

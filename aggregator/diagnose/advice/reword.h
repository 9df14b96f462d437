// The checks give their advice for a loop of the user's own. Diagnose then calls this, on its own
// thread, to put that advice in the terms of the framework that runs the loop.
#pragma once

#include <vector>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// Also removes each saving whose setting is on already. The advice on a failed allocation is left
// as it is, since failures/capacity.cc has asked an Advisor itself.
void RewordForFrameworks(Evidence& evidence, std::vector<v1::Finding>& findings);

}  // namespace rankmem::diagnose

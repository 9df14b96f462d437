// A check looks for one kind of problem, and has its own file in problems/. diagnose.cc lists the
// checks in the order in which they run, and a check may look at what the earlier ones have found.
// Checks keep no state, and run on the thread that calls Diagnose.
#pragma once

#include "aggregator/diagnose/evidence.h"
#include "aggregator/diagnose/findings.h"

namespace rankmem::diagnose {

// Each of these checks adds the problems that it finds to `problems`.
void FindCostlyEvaluations(Evidence& evidence, Findings& problems);
void FindHeldAttempts(Evidence& evidence, Findings& problems);
void FindOutOfMemory(Evidence& evidence, Findings& problems);
void FindKilled(Evidence& evidence, Findings& problems);
void FindReferenceCycles(Evidence& evidence, Findings& problems);
void FindKeptTensors(Evidence& evidence, Findings& problems);
void FindLeaksWithoutSteps(Evidence& evidence, Findings& problems);
void FindKeptGraphs(Evidence& evidence, Findings& problems);
void FindHostGrowth(Evidence& evidence, Findings& problems);
void FindFragmentation(Evidence& evidence, Findings& problems);
void FindForeignDevices(Evidence& evidence, Findings& problems);
void FindRankImbalance(Evidence& evidence, Findings& problems);
void FindSpikes(Evidence& evidence, Findings& problems);

}  // namespace rankmem::diagnose

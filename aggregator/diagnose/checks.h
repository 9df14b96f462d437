// The checks, one to a file. diagnose.cc has them in the order in which they run, and each may look
// at what the earlier ones have found.
#pragma once

#include "aggregator/diagnose/evidence.h"
#include "aggregator/diagnose/findings.h"

namespace rankmem::diagnose {

// In problems/.
void FindOutOfMemory(Evidence& evidence, Findings& problems);
void FindKilled(Evidence& evidence, Findings& problems);
void FindReferenceCycles(Evidence& evidence, Findings& problems);
void FindKeptTensors(Evidence& evidence, Findings& problems);
void FindKeptGraphs(Evidence& evidence, Findings& problems);
void FindHostGrowth(Evidence& evidence, Findings& problems);
void FindFragmentation(Evidence& evidence, Findings& problems);
void FindForeignDevices(Evidence& evidence, Findings& problems);
void FindRankImbalance(Evidence& evidence, Findings& problems);
void FindSpikes(Evidence& evidence, Findings& problems);

// What a saving is predicted from.
struct Case {
  Evidence& evidence;
  const Findings& problems;
  const Track& track;
  const Chunk& highest;  // of the rank's recent steps
  const Chunk& latest;
};

// In savings/. Each gives its finding, however little it saves, if its advice applies.
std::optional<v1::Finding> ViewGradientsInBuckets(const Case& given);
std::optional<v1::Finding> FuseOptimizer(const Case& given);
std::optional<v1::Finding> ShardOptimizerState(const Case& given);
std::optional<v1::Finding> CheckpointActivations(const Case& given);
std::optional<v1::Finding> DropIdleMemory(const Case& given);

}  // namespace rankmem::diagnose

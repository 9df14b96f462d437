// A check looks for one kind of problem, or predicts one saving. Each check has its own file in
// problems/ or savings/. diagnose.cc lists the checks in the order in which they run, and a check
// may look at what the earlier ones have found. Checks keep no state, and run on the thread that
// calls Diagnose.
#pragma once

#include "aggregator/diagnose/evidence.h"
#include "aggregator/diagnose/findings.h"

namespace rankmem::diagnose {

// Each of these checks adds the problems that it finds to `problems`.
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

// A SavingInput has all that is needed to predict a saving for one rank.
struct SavingInput {
  Evidence& evidence;
  const Findings& problems;
  const TimeSeries& series;
  const Chunk& highest;  // the recent step that has the highest peak
  const Chunk& latest;   // the last finished step
};

// Each of these checks returns a finding if its advice applies, however little it saves.
std::optional<v1::Finding> ViewGradientsInBuckets(const SavingInput& given);
std::optional<v1::Finding> FuseOptimizer(const SavingInput& given);
std::optional<v1::Finding> ShardOptimizerState(const SavingInput& given);
std::optional<v1::Finding> DistributeOptimizer(const SavingInput& given);
std::optional<v1::Finding> CheckpointActivations(const SavingInput& given);
std::optional<v1::Finding> DropIdleMemory(const SavingInput& given);

// Returns a module's path with `*` for each number, such as `layer*.*` for `layer2.0`. The result
// is empty unless the path ends in a number. It is the `module` of a finding about blocks.
std::string FamilyOf(std::string_view path);

}  // namespace rankmem::diagnose

// A saving is a change to the program that would lower its peak. Each kind is predicted by a check
// that has its own file in this folder, and savings.cc lists them. Checks keep no state, and run on
// the thread that calls Diagnose.
#pragma once

#include "aggregator/diagnose/evidence.h"
#include "aggregator/diagnose/findings.h"

namespace rankmem::diagnose {

// Returns the savings that are large enough to report, the largest first.
std::vector<v1::Finding> FindSavings(Evidence& evidence, const Findings& problems);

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

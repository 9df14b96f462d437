// These functions turn what a trial has measured into the fields of a v1::Plan. They keep no state,
// and start no job.
#pragma once

#include <optional>

#include "rankmem/v1/plan.pb.h"
#include "service/cli/plan/stored_trial.h"
#include "service/cli/plan/trial.h"

namespace rankmem::cli {

// Returns the failed allocation after which a rank trained no further, if there is one.
std::optional<v1::FailedAllocation> FatalFailure(const StoredTrial& stored);

// Sets the ranks and their figures, the blind reads and the caveats.
void DescribeTrial(const TrialOptions& options, const Trial& trial, const StoredTrial& stored,
                   v1::Plan& plan);

// Sets the peak, the reserve, the headroom or what is missing, and whether the allowances decide.
// Precondition: `fits`, the capacity and the ranks are set.
void WeighAgainstCapacity(v1::Plan& plan);

// Sets the savings, and finds those that would make the job fit. Call it after
// WeighAgainstCapacity.
void AddSavings(const v1::DiagnoseResponse& diagnosis, v1::Plan& plan);

// Returns the rank that needs the most memory in all. Precondition: the plan has a rank.
const v1::PlannedRank& FullestRank(const v1::Plan& plan);

}  // namespace rankmem::cli

// The checks for fragmentation and for running out of memory share these two functions, so that
// they agree on a failed allocation. The functions keep no state, and run on the thread of the
// diagnosis.
#pragma once

#include <string>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// Returns whether the allocation would have succeeded if the free memory had been one block.
bool FailedForFragmentation(const v1::FailedAllocation& failure);

// Returns advice that depends on whether the rank already uses expandable segments on `device`.
std::string AdviceOnFragmentation(const Evidence& evidence, uint32_t rank, Device device);

}  // namespace rankmem::diagnose

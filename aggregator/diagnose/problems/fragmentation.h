// What the checks for fragmentation and for running out of memory share.
#pragma once

#include <string>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

// The request would have fitted if the allocator's free memory had been in one piece.
bool FailedForFragmentation(const v1::FailedAllocation& failure);

std::string AdviceOnFragmentation(const Evidence& evidence, uint32_t rank, Device device);

}  // namespace rankmem::diagnose

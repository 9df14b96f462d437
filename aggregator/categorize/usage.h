// Accounts for the memory around the tensors: the rest of a rank's host memory, and of its GPUs.
#pragma once

#include "aggregator/model/segment.h"

namespace rankmem {

// Adds the breakdown of `device` at the end of `segment`. Precondition: `step` has its `end_bytes`.
void AddUsage(const Segment& segment, Device device, v1::Step& step);

}  // namespace rankmem

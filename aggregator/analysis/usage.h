// Accounts for the memory around the tensors: the rest of a rank's host memory, and of its GPUs.
#pragma once

#include "aggregator/model/chunk.h"

namespace rankmem {

// Adds the breakdown of `device` at the end of `chunk`. Precondition: `step` has its `end_bytes`.
void AddUsage(const Chunk& chunk, Device device, v1::Step& step);

}  // namespace rankmem

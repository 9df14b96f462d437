// AddUsage accounts for the memory that is not in tensors, such as the allocator's cache, the CUDA
// context and the data loader's workers. It combines a rank's readings with its tensors, so that
// the parts add up. The function keeps no state, and runs on the RankAnalyzer's thread.
#pragma once

#include "aggregator/model/chunk.h"

namespace rankmem {

// Sets the step's `host_usage` or `gpu_usage` as of the end of `chunk`. Precondition: `step` has
// its `end_bytes`.
void AddUsage(const Chunk& chunk, Device device, v1::Step& step);

}  // namespace rankmem

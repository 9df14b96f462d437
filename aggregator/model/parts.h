// Groups a chunk's allocations into the parts that sites are made of.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "aggregator/model/chunk.h"
#include "aggregator/model/step_summary.h"

namespace rankmem {

// Of the allocations on `device` that `chosen` says yes to, by their index.
std::vector<PeakPart> PartsWhere(const Chunk& chunk, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen);
// Of those that are live after the first `events`.
std::vector<PeakPart> PartsAfter(const Chunk& chunk, size_t events, Device device);

}  // namespace rankmem

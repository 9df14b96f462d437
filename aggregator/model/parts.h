// These functions group a chunk's allocations into PeakParts, so that queries and checks can say
// where memory comes from. They keep no state, so any thread may call them.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "aggregator/model/chunk.h"
#include "aggregator/model/step_summary.h"

namespace rankmem {

// Returns for each of the chunk's allocations whether it is live after the first `events` events.
std::vector<uint8_t> LiveAfter(const Chunk& chunk, size_t events);

// Groups the allocations on `device` for whose index `chosen` returns true.
std::vector<PeakPart> PartsWhere(const Chunk& chunk, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen);
// Groups the allocations on `device` that are live after the chunk's first `events` events.
std::vector<PeakPart> PartsAfter(const Chunk& chunk, size_t events, Device device);

// Adds up the parts by category.
Breakdown BreakdownOf(const std::vector<PeakPart>& parts);

}  // namespace rankmem

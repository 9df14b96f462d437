// A rank with experts can need more activations than its peer for two reasons: its own batch is
// larger, or the router has sent more tokens to its experts. What a step allocates before it routes
// depends on the batch alone, and so tells the two apart.
//
// The functions keep no state, so any thread may call them.
#pragma once

#include <cstdint>
#include <span>

#include "aggregator/model/chunk.h"

namespace rankmem::query {

enum class Routing : uint8_t { kIsNotTheCause, kMayBeTheCause, kIsTheCause };

// One step of one rank. It has no chunks if its events have been deleted.
struct StepOnDevice {
  std::span<const Chunk> chunks;
  Device device = kCpu;
};

// Returns the bytes in the categories that grow with the number of tokens.
uint64_t BatchBytesOf(const Breakdown& bytes);

// Says why the peak of `own` is `excess_bytes` higher than that of `peer`. Precondition: the rank
// has experts, and the excess is mostly in those categories.
Routing JudgeRouting(const StepOnDevice& own, const StepOnDevice& peer, uint64_t excess_bytes,
                     const SiteTable& sites);

}  // namespace rankmem::query

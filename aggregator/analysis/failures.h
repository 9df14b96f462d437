// These functions take in what a batch says of a failed allocation beyond its event, and describe
// the failure for a step's summary. They keep no state, and run on the thread of the analysis.
#pragma once

#include <absl/status/status.h>

#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// Enters the batch's layout and its measurements at a failure into the chunk that its events have
// just been added to. One that exceeds a limit is an InvalidArgumentError.
absl::Status NoteFailureDetail(const v1::Batch& batch, Chunk& open);

// Sets the step's failed allocation and the reason for its layout, if the chunk has those.
// `live_bytes` were in use at the failure. Precondition: `step` has all other figures of the chunk.
void DescribeFailure(const Chunk& chunk, const SiteTraitsTable& traits, Device device,
                     uint64_t live_bytes, v1::Step& step);

// Carries the same over from the earlier chunks of a step, unless its newest chunk has its own.
// Precondition: `step` has the phases of the newest chunk alone.
void CarryFailure(const v1::Step& before, v1::Step& step);

}  // namespace rankmem

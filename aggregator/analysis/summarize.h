#pragma once

#include "aggregator/model/chunk.h"
#include "aggregator/model/step_summary.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// Finds each device's peak in a categorized chunk, and what it consisted of. `identity` has the
// attempt, rank and host. `clock_offset_ns` takes the rank's times to the aggregator's clock.
StepSummary Summarize(const Chunk& chunk, const SiteTraitsTable& traits, const v1::Step& identity,
                      int64_t clock_offset_ns);

// Makes `step`, which may be empty, cover the next chunk of the same step too.
void Extend(StepSummary& step, const StepSummary& next);

}  // namespace rankmem

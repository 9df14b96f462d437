#pragma once

#include "aggregator/categorize/site_traits.h"
#include "aggregator/model/segment.h"
#include "aggregator/model/step_summary.h"

namespace rankmem {

// Finds each device's peak in a categorized segment, and what it consisted of. `identity` has the
// attempt, rank and host. `clock_offset_ns` takes the rank's times to the aggregator's clock.
StepSummary Summarize(const Segment& segment, const SiteTraitsTable& traits,
                      const v1::Step& identity, int64_t clock_offset_ns);

// Makes `step`, which may be empty, cover the next segment of the same step too.
void Extend(StepSummary& step, const StepSummary& next);

}  // namespace rankmem

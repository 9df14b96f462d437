// Summarize reduces a chunk of events to a step's figures: each device's peak, what the peak
// consisted of, and what was live at the end. Extend merges the summaries of a step that has
// several chunks.
//
// A RankAnalyzer calls both functions. They keep no state, so any thread may call them.
#pragma once

#include "aggregator/analysis/activity_peaks.h"
#include "aggregator/model/chunk.h"
#include "aggregator/model/step_summary.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// Precondition: `chunk` is categorized. `identity` has the attempt, the rank and the host.
// `clock_offset_ns` takes the rank's times to the aggregator's clock.
StepSummary Summarize(const Chunk& chunk, const SiteTraitsTable& traits, const v1::Step& identity,
                      int64_t clock_offset_ns);

// Merges the summary of a step's next chunk into `step`, which may be empty.
void Extend(StepSummary& step, const StepSummary& next);

// Returns when one activity has its peak on a device.
Moment FindActivityPeak(const Chunk& chunk, const SiteTraitsTable& traits, Device device,
                        Activity activity);

}  // namespace rankmem

// An activity's peak is seldom its step's, so the history has only its size. This function finds
// what it consisted of from the step's events. It keeps no state, and runs on the query's thread.
#pragma once

#include <string_view>
#include <vector>

#include "aggregator/query/selection.h"

namespace rankmem::query {

struct ActivityPeak {
  v1::Step step;  // whose peak is that of the activity
  std::vector<PeakPart> parts;
};

// Returns the highest peak of `activity` among the steps that match `selector`.
absl::StatusOr<ActivityPeak> ReadActivityPeak(history::Reader& history, const Selector& selector,
                                              const Selection& selection, const SiteTable& sites,
                                              std::string_view activity);

}  // namespace rankmem::query

// An activity's peak is seldom its step's, so the history has only its size. These functions find
// the sizes, and what one peak consisted of from the step's events. They keep no state, and run on
// the query's thread.
#pragma once

#include <string_view>
#include <vector>

#include "aggregator/query/selection.h"

namespace rankmem::query {

struct ActivityPeak {
  v1::Step step;  // whose peak is that of the activity
  std::vector<PeakPart> parts;
  // These say where the peak is: after so many events of that chunk of the step.
  history::StepRecord record{};
  size_t chunk = 0;
  size_t events_before = 0;
};

// Returns the highest peak of `activity` among the steps that match `selector`.
absl::StatusOr<ActivityPeak> ReadActivityPeak(history::Reader& history, const Selector& selector,
                                              const Selection& selection, const SiteTable& sites,
                                              std::string_view activity);

// Does the same but, if `activity` is empty, returns only the step and the parts of the selection's
// own peak.
absl::StatusOr<ActivityPeak> ReadChosenPeak(history::Reader& history, const Selector& selector,
                                            const PeakSelection& selection, const SiteTable& sites,
                                            std::string_view activity);

// Returns the size of the highest peak of each activity among the steps that match `selector`. They
// are all 0 for a run that was imported, or stored by the first release.
absl::StatusOr<v1::ActivityBytes> ReadActivitySizes(history::Reader& history,
                                                    const Selector& selector,
                                                    const Selection& selection);

}  // namespace rankmem::query

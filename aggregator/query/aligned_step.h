// An AlignedStep puts one step of several ranks on the aggregator's clock, so that their events can
// be merged. It is plain data, which the query or export that asks for it owns and uses on its own
// thread.
#pragma once

#include <vector>

#include "aggregator/query/merged_timeline.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {

struct AlignedStep {
  struct Rank {
    history::StepKey key;
    std::string host;
    int64_t clock_offset_ns = 0;
  };

  std::vector<Rank> ranks;
  Window window;  // from the step's start on the first rank to its end on the last
  bool complete = true;
};

// Ranks that read the same clock get the same offset, so that their order is exact. Precondition:
// the step exists on `rank`, or on some rank if there is none.
absl::StatusOr<AlignedStep> AlignStep(history::Reader& history, const Selection& selection,
                                      uint64_t step, std::optional<uint32_t> rank);

}  // namespace rankmem::query

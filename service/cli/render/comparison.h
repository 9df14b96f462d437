// ComparisonView renders the ranks of one step side by side, for `rankmem compare` and for the
// summary that `rankmem run` prints. It keeps no state, and runs on its caller's thread.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <string>

#include "rankmem/v1/query.pb.h"
#include "service/cli/render/legend.h"

namespace rankmem::cli {

using TimelineQuery =
    absl::FunctionRef<absl::StatusOr<v1::GetTimelineResponse>(const v1::GetTimelineRequest&)>;

// Shows each rank's peak by category, the peak of the whole job, and the lines that make each
// outlier stand out. It calls `get_timeline` at most once, for the peak of the whole job. It
// adds the categories that it shows to `legend`.
std::string ComparisonView(const v1::CompareRanksResponse& comparison, TimelineQuery get_timeline,
                           Legend& legend);

}  // namespace rankmem::cli

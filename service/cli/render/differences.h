// These functions turn the comparison of two runs, A and B, into whole lines of text. They keep no
// state, and run on their caller's thread.
#pragma once

#include <string>

#include "rankmem/v1/query.pb.h"
#include "service/cli/render/legend.h"

namespace rankmem::cli {

// Names the two peaks, and says how they differ. `activity` is empty unless they are those of one.
std::string TwoPeaksView(const v1::CompareRunsResponse& diff, const std::string& activity);

// Lists the peak of each activity in both runs.
std::string ActivitiesView(const v1::CompareRunsResponse& diff);

// Lists the changes by category, and the first `top` by module and by line.
std::string ChangesView(const v1::CompareRunsResponse& diff, size_t top, Legend& legend);

}  // namespace rankmem::cli

// PeerGroupsView renders the layout of a job whose ranks do different work, such as a pipeline. It
// keeps no state, and runs on its caller's thread.
#pragma once

#include <string>

#include "rankmem/v1/query.pb.h"
#include "service/cli/render/legend.h"

namespace rankmem::cli {

// Shows each peer group's highest peak by category, its microbatches in flight, and which group
// limits the job. It adds the categories that it shows to `legend`. The result is empty if all
// ranks are peers.
std::string PeerGroupsView(const v1::CompareRanksResponse& comparison, Legend& legend);

}  // namespace rankmem::cli

// MakePlan runs the trials of one `rankmem plan`, and stores the one that the answer describes.
//
// The verdict always comes from a trial on GPUs of the real capacity, where torch's allocator frees
// its cache before it fails. A job that runs out of memory there is run once more, on the largest
// GPU that can be simulated, to see all that it needs. Trials are analysed in a temporary history,
// so the user's history gets one attempt for a plan, and none if there is no verdict.
//
// It runs on the main thread, and reports its progress on standard error.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "rankmem/v1/plan.pb.h"
#include "service/cli/launch/child.h"
#include "service/cli/launch/local_aggregator.h"
#include "service/cli/plan/trial.h"
#include "service/rpc/query_client.h"

namespace rankmem::cli {

struct PlanRequest {
  TrialOptions trial;
  std::optional<v1::Search> search;
  std::string run;
  Source source;
  v1::Thresholds thresholds;
};

// `client` must read the runs of the request's `source`. An error means that there is no verdict.
absl::StatusOr<v1::Plan> MakePlan(const PlanRequest& request, Child& child,
                                  rpc::QueryClient& client);

}  // namespace rankmem::cli

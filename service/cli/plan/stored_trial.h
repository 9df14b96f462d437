// StoreTrial sends a trial's recordings to an aggregator, and reads back what a verdict needs. The
// figures of a plan are therefore those that `rankmem peak` and the other commands give for it.
//
// It keeps no state, and runs on the main thread.
#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "client/transport/channel.h"
#include "rankmem/v1/query.pb.h"
#include "service/cli/plan/trial.h"
#include "service/rpc/query_client.h"

namespace rankmem::cli {

// A StoredTrial has no steps if the trial's ranks never used a GPU.
struct StoredTrial {
  v1::Run run;
  v1::ListStepsResponse steps;          // on the GPUs
  v1::CompareRanksResponse comparison;  // of step 0, which every rank has
};

// Stores the trial as a new attempt of `run`. `client` must read what is sent to `target`.
absl::StatusOr<StoredTrial> StoreTrial(const Trial& trial, const std::string& run,
                                       const transport::Target& target, rpc::QueryClient& client);

}  // namespace rankmem::cli

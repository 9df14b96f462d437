#include "service/cli/plan/stored_trial.h"

#include "aggregator/formats/import/file.h"
#include "aggregator/model/status_macros.h"
#include "proto/wire/recording.h"
#include "service/rpc/ingest_client.h"

namespace rankmem::cli {
namespace {

absl::Status UploadTrial(const Trial& trial, const std::string& run,
                         const transport::Target& target) {
  for (const std::filesystem::path& file : trial.recordings) {
    RANKMEM_ASSIGN_OR_RETURN(const std::string content, import::ReadFile(file, [](double) {}));
    RANKMEM_ASSIGN_OR_RETURN(wire::Recording recording, wire::ReadRecording(content));
    // The programs that a rank has started are not part of the job.
    if (recording.hello.run().ends_with("/helper")) continue;
    recording.hello.set_run(run);
    recording.hello.set_launch(trial.command_id);
    recording.hello.set_command_id(trial.command_id);
    RANKMEM_RETURN_IF_ERROR(
        rpc::Upload(target, recording.hello, recording.batches, [](double) { return true; }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredTrial> StoreTrial(const Trial& trial, const std::string& run,
                                       const transport::Target& target, rpc::QueryClient& client) {
  using Stub = rpc::QueryClient::Stub;
  RANKMEM_RETURN_IF_ERROR(UploadTrial(trial, run, target));
  v1::ListRunsRequest own;
  own.set_command_id(trial.command_id);
  RANKMEM_ASSIGN_OR_RETURN(const auto listing, client.CallForAll(&Stub::ListRuns, own));
  StoredTrial stored;
  if (listing.runs().empty()) return stored;
  stored.run = listing.runs(0);

  v1::ListStepsRequest steps;
  steps.set_run(run);
  steps.set_attempt(stored.run.attempt());
  RANKMEM_ASSIGN_OR_RETURN(const auto all, client.CallForAll(&Stub::ListSteps, steps));
  for (const v1::Step& step : all.steps()) {
    if (step.device().starts_with("cuda")) *stored.steps.add_steps() = step;
  }
  if (stored.steps.steps().empty()) return stored;

  v1::CompareRanksRequest ranks;
  ranks.set_run(run);
  ranks.set_attempt(stored.run.attempt());
  ranks.set_step(0);
  ranks.set_device("cpu");
  RANKMEM_ASSIGN_OR_RETURN(stored.comparison, client.Call(&Stub::CompareRanks, ranks));
  return stored;
}

}  // namespace rankmem::cli

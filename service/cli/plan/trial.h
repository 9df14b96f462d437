// A trial runs the user's command on simulated GPUs, once for each rank that has to be planned, one
// after another. Each process stands alone for its rank, stops by itself after a few steps, and
// leaves a report and a recording in the trial's folder.
//
// RunTrial runs on the main thread. Its result is a value that owns the folder.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rankmem/trial/v1/trial.pb.h"
#include "service/cli/launch/child.h"
#include "service/cli/launch/simulation.h"
#include "service/cli/plan/allowances.h"
#include "service/cli/plan/scratch_folder.h"

namespace rankmem::cli {

struct TrialOptions {
  std::vector<std::string> command;
  std::optional<uint32_t> world_size;  // absent for a script that is started without a launcher
  std::vector<uint32_t> ranks;   // in the order to run them; empty for one of each pipeline stage
  SimulationOptions simulation;  // the trial chooses its number of GPUs and their context
  Allowances allowances;
  absl::Duration time_limit;  // for each rank
};

struct Trial {
  ScratchFolder folder;
  std::string command_id{};  // marks the trial's ranks in a history
  // These are of the planned ranks, without those that ran only to send them messages.
  std::map<uint32_t, trial::v1::RankReport> reports{};
  std::vector<std::filesystem::path> recordings{};
  simulator::Findings findings{};
  bool out_of_memory = false;
  // Says why the last rank that ran has failed, if it has. The later ranks have then not run.
  absl::Status failure{};
};

// The trial ends early when a rank fails or runs out of memory. An error means that it could not be
// started, or was interrupted.
absl::StatusOr<Trial> RunTrial(const TrialOptions& options, Child& child);

// Returns the simulated GPUs that a trial with these options gets.
SimulationOptions SimulationOf(const TrialOptions& options);

// Returns `options` with the most GPU memory that can be simulated.
TrialOptions WithLargestGpu(TrialOptions options);

}  // namespace rankmem::cli

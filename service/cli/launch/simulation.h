// Simulation sets up the simulated GPUs of one `rankmem run --simulate-gpus`, or of one trial of
// `rankmem plan`, and afterwards reports where the job may have behaved differently from a real
// one.
//
// The command owns it, and uses it from the main thread. The GPUs exist for as long as it does.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "client/simulator/job/gpu_models.h"
#include "client/simulator/job/job.h"

namespace rankmem::cli {

struct SimulationOptions {
  int gpus = 0;  // 0 for a run on real hardware
  std::string model{simulator::kDefaultGpuModel};
  std::string memory;  // a size, or empty for the model's own
  bool allow_writes = false;
  // What a process takes of a GPU when it first uses it, in whole MiB, if not the simulator's
  // default.
  std::optional<uint64_t> context_bytes;
};

// Returns the names that `--gpu` takes, separated by commas.
std::string GpuModelNames();
absl::StatusOr<const simulator::GpuModel*> ParseGpuModel(const std::string& name);
// Returns the memory of each GPU, and checks it and the variables that users set for the simulator.
absl::StatusOr<uint64_t> CheckedCapacity(const SimulationOptions& options);

// Lists the writes and uploads that were held back. It is empty if there were none.
std::string BlockedWritesView(const simulator::Findings& findings);

class Simulation {
 public:
  // Adds to `variables` what a command needs to see the GPUs.
  static absl::StatusOr<Simulation> Start(const SimulationOptions& options,
                                          std::map<std::string, std::string>& variables);

  // Returns text such as `2 simulated GPUs: H100, with 79.18 GiB each`.
  std::string Description() const;

  // Lists the values that the job read although no kernel computed them, and the writes that were
  // blocked. Call it after the command has ended.
  std::string Report() const;
  simulator::Findings ReadFindings() const { return job_->ReadFindings(); }

 private:
  explicit Simulation(std::unique_ptr<simulator::Job> job) : job_(std::move(job)) {}

  std::unique_ptr<simulator::Job> job_;
};

}  // namespace rankmem::cli

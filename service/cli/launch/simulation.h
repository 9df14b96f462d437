// Simulation sets up the simulated GPUs of one `rankmem run --simulate-gpus`, and afterwards
// reports where the job may have behaved differently from a real one.
//
// `rankmem run` owns it, and uses it from the main thread. The GPUs exist for as long as it does.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <string>

#include "client/simulator/job/gpu_models.h"
#include "client/simulator/job/job.h"

namespace rankmem::cli {

struct SimulationOptions {
  int gpus = 0;  // 0 for a run on real hardware
  std::string model{simulator::kDefaultGpuModel};
  std::string memory;  // a size, or empty for the model's own
  bool allow_writes = false;
};

// Returns the names that `--gpu` takes, separated by commas.
std::string GpuModelNames();
absl::StatusOr<const simulator::GpuModel*> ParseGpuModel(const std::string& name);

class Simulation {
 public:
  // Adds to `variables` what a command needs to see the GPUs, and logs that they are simulated.
  static absl::StatusOr<Simulation> Start(const SimulationOptions& options,
                                          std::map<std::string, std::string>& variables);

  // Lists the values that the job read although no kernel computed them, and the writes that were
  // blocked. Call it after the command has ended.
  std::string Report() const;

 private:
  explicit Simulation(std::unique_ptr<simulator::Job> job) : job_(std::move(job)) {}

  std::unique_ptr<simulator::Job> job_;
};

}  // namespace rankmem::cli

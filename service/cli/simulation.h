#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <string>

#include "client/simulator/job/job.h"
#include "service/cli/commands.h"

namespace rankmem::cli {

// The names that `--gpu` takes, as a list for people.
std::string GpuModelNames();
absl::StatusOr<const simulator::GpuModel*> ParseGpuModel(const std::string& name);

// The simulated GPUs of one `rankmem run`. They exist for as long as this does.
class Simulation {
 public:
  // Adds to `variables` what gives a command the GPUs, and says that they are simulated.
  static absl::StatusOr<Simulation> Start(const SimulationOptions& options,
                                          std::map<std::string, std::string>& variables);

  // What the user has to know once the command has ended: its blind reads, and what was held back.
  std::string Report() const;

 private:
  explicit Simulation(std::unique_ptr<simulator::Job> job) : job_(std::move(job)) {}

  std::unique_ptr<simulator::Job> job_;
};

}  // namespace rankmem::cli

// These functions add the flags of the commands that start a user's job, `rankmem run` and
// `rankmem plan`. They keep no state, and run on the main thread.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "service/cli/commands/command_line.h"
#include "service/cli/launch/simulation.h"

namespace rankmem::cli {

// Adds --gpu, --gpu-memory and --allow-writes, and returns them.
std::array<CLI::Option*, 3> AddGpuFlags(CLI::App& command, SimulationOptions& options);

// Adds the job's command, which takes all the remaining arguments.
void AddJobCommand(CLI::App& command, std::vector<std::string>& words);

}  // namespace rankmem::cli

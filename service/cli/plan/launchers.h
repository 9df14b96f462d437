// `rankmem plan` starts each rank itself, so it refuses a command that would start several. These
// functions recognise such a command, and give a rank what torchrun would. They keep no state.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rankmem::cli {

// A plan takes each node of the job to have this many GPUs.
inline constexpr uint32_t kGpusPerNode = 8;

// Returns the name of the launcher that `command` runs, such as `torchrun`, if it runs one.
std::optional<std::string> FindLauncher(const std::vector<std::string>& command);

// Returns the environment variables that torchrun gives to one rank.
std::map<std::string, std::string> TorchrunVariables(uint32_t rank, uint32_t world_size);

}  // namespace rankmem::cli

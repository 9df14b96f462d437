#include "service/cli/plan/launchers.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>

namespace rankmem::cli {

std::optional<std::string> FindLauncher(const std::vector<std::string>& command) {
  constexpr auto kLaunchers = std::to_array<std::string_view>(
      {"accelerate", "accelerate.commands.launch", "deepspeed", "deepspeed.launcher.runner",
       "mpiexec", "mpirun", "srun", "torch.distributed.launch", "torch.distributed.run",
       "torchrun"});
  // A launcher may follow a wrapper such as `env` or `uv run`. The script's arguments do not count.
  for (size_t index = 0; index < command.size(); ++index) {
    const std::string& word = command[index];
    std::string name = std::filesystem::path(word).filename();
    if (std::ranges::count(kLaunchers, name) > 0 && word.find('=') == std::string::npos)
      return name;
    const bool is_module = index > 0 && command[index - 1] == "-m";
    if (is_module || word.starts_with("--") || word.ends_with(".py") || word.ends_with(".sh"))
      break;
  }
  return std::nullopt;
}

std::map<std::string, std::string> TorchrunVariables(uint32_t rank, uint32_t world_size) {
  const uint32_t node = rank / kGpusPerNode;
  return {
      {"RANK", std::to_string(rank)},
      {"WORLD_SIZE", std::to_string(world_size)},
      {"ROLE_RANK", std::to_string(rank)},
      {"ROLE_WORLD_SIZE", std::to_string(world_size)},
      {"LOCAL_RANK", std::to_string(rank % kGpusPerNode)},
      {"LOCAL_WORLD_SIZE",
       std::to_string(std::min(kGpusPerNode, world_size - node * kGpusPerNode))},
      {"GROUP_RANK", std::to_string(node)},
      {"GROUP_WORLD_SIZE", std::to_string((world_size + kGpusPerNode - 1) / kGpusPerNode)},
      {"MASTER_ADDR", "127.0.0.1"},
      {"MASTER_PORT", "29500"},
      {"TORCHELASTIC_RUN_ID", "none"},
      {"TORCHELASTIC_RESTART_COUNT", "0"},
  };
}

}  // namespace rankmem::cli

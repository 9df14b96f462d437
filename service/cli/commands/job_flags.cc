#include "service/cli/commands/job_flags.h"

#include <fmt/format.h>

#include "service/cli/commands/flags.h"
#include "service/cli/render/quantities.h"

namespace rankmem::cli {

std::array<CLI::Option*, 3> AddGpuFlags(CLI::App& command, SimulationOptions& options) {
  return {
      AddText(
          command, "--gpu", "NAME", options.model,
          fmt::format("Simulate this GPU model: {} (default {}).", GpuModelNames(), options.model))
          ->check(CheckBy(ParseGpuModel)),
      AddText(command, "--gpu-memory", "SIZE", options.memory,
              "Give each simulated GPU this much memory, such as 24GiB (default: as much as the "
              "real GPU has).")
          ->check(CheckBy(ParseBytes)),
      command.add_flag("--allow-writes", options.allow_writes,
                       "Let a simulated job save checkpoints and upload results. By default these "
                       "are discarded, because its weights are meaningless.")};
}

void AddJobCommand(CLI::App& command, std::vector<std::string>& words) {
  command.add_option("COMMAND", words, "The training command and its arguments. Put -- before it.")
      ->required()
      ->type_name("");
  command.positionals_at_end();
}

}  // namespace rankmem::cli

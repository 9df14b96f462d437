// `rankmem relay` is the process that a rank's probe starts to send its events. It is hidden from
// the help, because its flags are not for users.

#include "client/relay/relay.h"

#include "service/cli/commands/command_line.h"

namespace rankmem::cli {

void AddRelayCommand(CommandLine& line) {
  auto [command, flags] = line.Add("relay", "", relay::RunRelay);
  command.group("");
  command.add_option("--aggregator", flags.aggregator);
  command.add_option("--run", flags.hints.run);
  command.add_option("--program", flags.hints.program);
  command.add_option("--library-path", flags.library_paths)->allow_extra_args(false);
  command.add_flag("--helper", flags.hints.helper);
  command.add_flag("--late-start", flags.late_start);
  for (const auto& [flag, place] :
       {std::pair("--place", &flags.hints.stated), {"--group", &flags.hints.group}}) {
    command.add_option_function<std::pair<uint32_t, uint32_t>>(
        flag, [place = place](const auto& numbers) { *place = {numbers.first, numbers.second}; });
  }
}

}  // namespace rankmem::cli

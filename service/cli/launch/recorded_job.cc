#include "service/cli/launch/recorded_job.h"

#include <absl/time/clock.h>
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/model/status_macros.h"
#include "client/transport/settings.h"
#include "proto/wire/protocol.h"
#include "service/cli/launch/installation.h"

namespace rankmem::cli {

std::string ScriptName(const std::vector<std::string>& command) {
  const auto script =
      std::ranges::find_if(command, [](const std::string& word) { return word.ends_with(".py"); });
  return std::filesystem::path(script == command.end() ? command[0] : *script).stem();
}

std::string WithStartTime(const std::string& name) {
  return name + absl::FormatTime("-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
}

absl::StatusOr<std::string> CheckedRunName(const std::string& name) {
  std::string valid = wire::ValidUtf8(name);
  if (valid.size() <= wire::kMaxNameBytes) return valid;
  return absl::InvalidArgumentError(fmt::format(
      "a run's name can be at most {} bytes long; choose a shorter --run", wire::kMaxNameBytes));
}

absl::StatusOr<std::map<std::string, std::string>> RecordingVariables() {
  RANKMEM_ASSIGN_OR_RETURN(const std::filesystem::path folder,
                           Installed("client/python/rankmem/_inject"));
  std::map<std::string, std::string> variables = {{"PYTHONPATH", PythonPathWith(folder)}};
  if (transport::Setting("RANKMEM_EXECUTABLE").empty())
    variables["RANKMEM_EXECUTABLE"] = Executable();
  return variables;
}

std::vector<std::filesystem::path> WaitForRelays(relay::HandoverFile& handover,
                                                 absl::FunctionRef<void()> while_waiting) {
  // This is longer than any relay takes once its rank is gone. A rank can outlive the command.
  constexpr absl::Duration kRelayTimeout = absl::Seconds(15);
  handover.NoteCommandEnded();
  const absl::Time deadline = absl::Now() + kRelayTimeout;
  while (!handover.RelaysAreDone() && absl::Now() < deadline) {
    while_waiting();
    absl::SleepFor(absl::Milliseconds(10));
  }
  return handover.Close();
}

}  // namespace rankmem::cli

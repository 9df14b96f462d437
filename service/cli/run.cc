#include <absl/time/clock.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "aggregator/model/status_macros.h"
#include "client/relay/handover.h"
#include "client/relay/relay.h"
#include "client/transport/quoting.h"
#include "client/transport/settings.h"
#include "service/cli/child.h"
#include "service/cli/installation.h"
#include "service/cli/local_aggregator.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"
#include "service/cli/simulation.h"
#include "service/cli/store_unsent.h"
#include "service/cli/summary.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;

// Longer than any relay takes once its rank is gone. A rank can outlive the command, though.
constexpr absl::Duration kPatienceForRelays = absl::Seconds(15);

// For storing what the relays could not send. Schedulers send SIGKILL 30 seconds after SIGTERM, and
// the summary and the import command must be out before that.
constexpr absl::Duration kStoreTimeout = absl::Minutes(2);
constexpr absl::Duration kStoreTimeoutAfterSigterm = absl::Seconds(10);

// Returns the recordings of what the job's relays could not send.
std::vector<fs::path> WaitForRelays(relay::HandoverFile& handover,
                                    absl::FunctionRef<void()> meanwhile) {
  handover.NoteCommandEnded();
  const absl::Time deadline = absl::Now() + kPatienceForRelays;
  while (!handover.RelaysAreDone() && absl::Now() < deadline) {
    meanwhile();
    absl::SleepFor(absl::Milliseconds(10));
  }
  return handover.Close();
}

std::string NameFor(const RunOptions& options) {
  if (!options.run.empty()) return options.run;
  if (std::string name = relay::RunNameFrom(transport::Setting); !name.empty()) return name;
  const auto script = std::ranges::find_if(
      options.command, [](const std::string& word) { return word.ends_with(".py"); });
  std::string name =
      fs::path(script == options.command.end() ? options.command[0] : *script).stem();
  // The nodes of a job that share an aggregator must arrive at the same name.
  if (!options.source.aggregator.empty() || !options.record_directory.empty()) return name;
  return name + absl::FormatTime("-%Y%m%d-%H%M%S", absl::Now(), absl::LocalTimeZone());
}

// The variables that make every Python of the job record, once it imports torch.
absl::StatusOr<std::map<std::string, std::string>> Injection() {
  RANKMEM_ASSIGN_OR_RETURN(const fs::path folder, Installed("client/python/rankmem/_inject"));
  std::map<std::string, std::string> variables = {{"PYTHONPATH", PythonPathWith(folder)}};
  if (transport::Setting("RANKMEM_EXECUTABLE").empty())
    variables["RANKMEM_EXECUTABLE"] = Executable();
  return variables;
}

// Tells the job where to send, and opens `local` if that is to a data directory.
absl::Status ChooseDestination(const RunOptions& options, std::optional<LocalAggregator>& local,
                               std::map<std::string, std::string>& variables) {
  variables[relay::kRecordVariable] = "";
  if (const std::string& folder = options.record_directory; !folder.empty()) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
    if (error)
      return absl::FailedPreconditionError(
          fmt::format("cannot write to {}: {}; choose another --record", folder, error.message()));
    variables[relay::kRecordVariable] = fs::absolute(folder);
  } else if (!options.source.aggregator.empty()) {
    variables["RANKMEM_AGGREGATOR"] = options.source.aggregator;
  } else {
    RANKMEM_ASSIGN_OR_RETURN(const history::Retention retention, RetentionFrom("", ""));
    RANKMEM_ASSIGN_OR_RETURN(const v1::Thresholds thresholds, ThresholdsFrom({}));
    RANKMEM_ASSIGN_OR_RETURN(local,
                             LocalAggregator::Open({DataDirectory(options.source.data_directory),
                                                    options.listen,
                                                    options.metrics_listen,
                                                    {.insecure = options.insecure},
                                                    retention,
                                                    thresholds}));
    variables["RANKMEM_AGGREGATOR"] = local->address();
    if (local->is_own()) variables["RANKMEM_TLS"] = "off";
  }
  return absl::OkStatus();
}

void PrintSummary(const Source& source, const std::string& command_id, const std::string& name,
                  bool has_unsent) {
  const auto text = Summarize(source, command_id, name);
  if (!text.ok()) {
    spdlog::warn("{}", transport::Printable(std::string(text.status().message())));
  } else if (*text) {
    std::fputs((*text)->c_str(), stderr);
  } else if (!has_unsent) {
    spdlog::warn(
        "no rank reported. A Python process does once it joins a process group, or its main thread "
        "runs a model or makes an optimizer, unless PYTHONPATH is ignored, or it or "
        "RANKMEM_COMMAND_ID is not passed on; or call rankmem.start()");
  }
}

}  // namespace

absl::StatusOr<int> Run(const RunOptions& options) {
  Child child;
  const std::string name = wire::ValidUtf8(NameFor(options));
  if (name.size() > wire::kMaxNameBytes) {
    return absl::InvalidArgumentError(fmt::format(
        "a run's name can have {} bytes at most; choose a shorter --run", wire::kMaxNameBytes));
  }
  RANKMEM_ASSIGN_OR_RETURN(auto variables, Injection());
  RANKMEM_ASSIGN_OR_RETURN(const auto chosen_timeout, ChosenStoreTimeout());
  std::optional<LocalAggregator> local;
  RANKMEM_RETURN_IF_ERROR(ChooseDestination(options, local, variables));
  std::optional<Simulation> simulation;
  if (options.simulation.gpus > 0) {
    RANKMEM_ASSIGN_OR_RETURN(simulation, Simulation::Start(options.simulation, variables));
  }
  const std::string aggregator = local ? local->address() : options.source.aggregator;
  relay::HandoverFile handover(aggregator);
  variables["RANKMEM_RUN"] = name;
  variables.merge(handover.variables());

  const auto maintain = [&] {
    if (local) local->Maintain();
  };
  const int status = child.Run(options.command, variables, maintain);
  if (!child.started()) return status;
  const std::vector<fs::path> unsent = WaitForRelays(handover, maintain);
  if (simulation) std::fputs(simulation->Report().c_str(), stderr);
  if (!options.record_directory.empty()) {
    spdlog::warn("to store the recording: rankmem import {} --run={}",
                 transport::ShellWord(options.record_directory), transport::ShellWord(name));
  }
  const absl::Duration store_timeout =
      chosen_timeout.value_or(child.terminated() ? kStoreTimeoutAfterSigterm : kStoreTimeout);
  const std::vector<std::string> import_commands =
      StoreUnsent(unsent, TargetAt(aggregator, local), options.source, store_timeout, [&] {
        maintain();
        return !Child::TakeRequestToStop();
      });
  if (local) {
    local.reset();
    PrintSummary(options.source, handover.command_id(), name, !import_commands.empty());
  }
  for (const std::string& line : import_commands) spdlog::warn("{}", line);
  return status;
}

}  // namespace rankmem::cli

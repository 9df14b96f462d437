#include <absl/time/clock.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "aggregator/model/status_macros.h"
#include "client/relay/relay.h"
#include "proto/wire/settings.h"
#include "service/cli/child.h"
#include "service/cli/installation.h"
#include "service/cli/local_aggregator.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"
#include "service/cli/simulation.h"
#include "service/cli/summary.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;

// Longer than any relay takes once its rank is gone. A rank can outlive the command, though.
constexpr absl::Duration kPatienceForRelays = absl::Seconds(15);

// Tells when the last relay has delivered its rank's events. The file has no name, so it cannot be
// left behind; relays reach it through /proc.
class RelayLock {
 public:
  std::string path() const {
    return file_ ? fmt::format("/proc/{}/fd/{}", getpid(), fileno(file_.get())) : "";
  }

  void WaitForRelays(absl::FunctionRef<void()> meanwhile) const {
    const absl::Time deadline = absl::Now() + kPatienceForRelays;
    while (file_ && flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && absl::Now() < deadline) {
      meanwhile();
      absl::SleepFor(absl::Milliseconds(10));
    }
  }

 private:
  struct Close {
    void operator()(FILE* file) const { std::fclose(file); }
  };

  static FILE* Open() {
    FILE* file = std::tmpfile();
    if (file) fcntl(fileno(file), F_SETFD, FD_CLOEXEC);
    return file;
  }

  std::unique_ptr<FILE, Close> file_{Open()};
};

std::string NameFor(const RunOptions& options) {
  if (!options.run.empty()) return options.run;
  if (std::string name = relay::RunNameFrom(wire::Setting); !name.empty()) return name;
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
  if (wire::Setting("RANKMEM_EXECUTABLE").empty()) variables["RANKMEM_EXECUTABLE"] = Executable();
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
    RANKMEM_ASSIGN_OR_RETURN(const store::Retention retention, RetentionFrom("", ""));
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

}  // namespace

absl::StatusOr<int> Run(const RunOptions& options) {
  Child child;
  const std::string name = wire::ValidUtf8(NameFor(options));
  if (name.size() > wire::kMaxNameBytes) {
    return absl::InvalidArgumentError(fmt::format(
        "a run's name can have {} bytes at most; choose a shorter --run", wire::kMaxNameBytes));
  }
  RANKMEM_ASSIGN_OR_RETURN(auto variables, Injection());
  std::optional<LocalAggregator> local;
  RANKMEM_RETURN_IF_ERROR(ChooseDestination(options, local, variables));
  std::optional<Simulation> simulation;
  if (options.simulation.gpus > 0) {
    RANKMEM_ASSIGN_OR_RETURN(simulation, Simulation::Start(options.simulation, variables));
  }
  const RelayLock lock;
  variables["RANKMEM_RUN"] = name;
  variables[relay::kRelayLockVariable] = lock.path();

  std::optional<Summary> summary;
  if (local) summary.emplace(options.source);
  const auto maintain = [&] {
    if (local) local->Maintain();
  };
  const int status = child.Run(options.command, variables, maintain);
  lock.WaitForRelays(maintain);
  if (simulation && child.started()) std::fputs(simulation->Report().c_str(), stderr);
  if (!options.record_directory.empty() && child.started()) {
    spdlog::warn("to store the recording: rankmem import {} --run={}",
                 wire::ShellWord(options.record_directory), wire::ShellWord(name));
  }
  if (!summary || !child.started()) return status;

  local.reset();
  if (const auto text = summary->Write(name); text.ok()) {
    std::fputs(text->c_str(), stderr);
  } else {
    spdlog::warn("{}", wire::Printable(std::string(text.status().message())));
  }
  return status;
}

}  // namespace rankmem::cli

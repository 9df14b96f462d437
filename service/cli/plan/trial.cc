#include "service/cli/plan/trial.h"

#include <absl/time/clock.h>
#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "aggregator/formats/import/file.h"
#include "aggregator/model/planned.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/model/words.h"
#include "client/relay/relay.h"
#include "service/cli/launch/recorded_job.h"
#include "service/cli/plan/launchers.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;
using Variables = std::map<std::string, std::string>;

// A rank that is over its time limit has this long between SIGTERM and SIGKILL.
constexpr absl::Duration kTimeToEnd = absl::Seconds(5);

struct ProcessEnd {
  int status = 0;
  bool timed_out = false;
  std::string command_id;
};

absl::StatusOr<ProcessEnd> RunProcess(const TrialOptions& options, Variables variables,
                                      Child& child) {
  relay::HandoverFile handover("");
  variables.merge(handover.variables());
  ProcessEnd end{.command_id = handover.command_id()};
  const absl::Time deadline = absl::Now() + options.time_limit;
  end.status = child.Run(options.command, variables, [&] {
    if (absl::Now() < deadline) return;
    if (!std::exchange(end.timed_out, true)) child.Signal(SIGTERM);
    if (absl::Now() > deadline + kTimeToEnd) child.Signal(SIGKILL);
  });
  if (!child.started()) return absl::FailedPreconditionError("the command did not start");
  WaitForRelays(handover, [] {});
  if (child.interrupted() || Child::TakeRequestToStop())
    return absl::CancelledError("the plan was interrupted");
  return end;
}

// A process that was killed, or that never imported torch, leaves no report.
trial::v1::RankReport ReadReport(const fs::path& file) {
  trial::v1::RankReport report;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const absl::StatusOr<std::string> json = import::ReadFile(file, [](double) {});
  if (!json.ok() || !google::protobuf::util::JsonStringToMessage(*json, &report, options).ok())
    report.Clear();
  return report;
}

absl::Status TimeLimitFailure(const std::string& who, absl::Duration limit,
                              const simulator::Findings& findings) {
  std::string text = fmt::format("{} had not finished its steps at the time limit of {}. ", who,
                                 absl::FormatDuration(limit));
  if (!findings.blind_reads.empty()) {
    const simulator::BlindReads& most = findings.blind_reads.front();
    text += fmt::format(
        "It made {} at {}. A simulated GPU computes nothing, so a loop that waits for a value "
        "from it never ends; give such a loop a fixed length. ",
        Count(most.count, "blind read"), most.place);
  }
  return absl::DeadlineExceededError(
      text +
      "If its loop has no optimizer, call rankmem.step() after each iteration. If it is only slow, "
      "raise --time-limit");
}

absl::Status FailureOf(const std::string& who, const trial::v1::RankReport& report, int status,
                       bool has_world_size) {
  const std::string& outcome = report.outcome();
  const bool ran = outcome == "settled" || outcome == "unsettled" || outcome == "finished";
  if (outcome == "out_of_memory" || (ran && status == 0)) return absl::OkStatus();
  if (!ran && outcome != "failed" && !report.message().empty())
    return absl::FailedPreconditionError(fmt::format("{} had to stop. {}", who, report.message()));
  if (status > 128) {
    return absl::AbortedError(
        fmt::format("{} was ended by signal {}{}", who, status - 128,
                    status - 128 == SIGKILL ? ", as when the host runs out of memory" : ""));
  }
  if (status != 0 || outcome == "failed") {
    return absl::AbortedError(fmt::format(
        "{} failed with exit status {}; its own error is above{}", who, status,
        has_world_size ? "" : ". A script that joins a process group needs --world-size"));
  }
  return absl::FailedPreconditionError(fmt::format(
      "{} ended without a report. The command must run a Python script that imports torch, "
      "without -I or -E, and must pass on PYTHONPATH",
      who));
}

// Any rank may need what rank 0 has sent, so rank 0 comes first unless the user has placed it.
std::vector<uint32_t> FirstRanks(const TrialOptions& options) {
  std::vector<uint32_t> ranks;
  if (std::ranges::count(options.ranks, 0) == 0) ranks.push_back(0);
  for (const uint32_t rank : options.ranks) {
    if (std::ranges::count(ranks, rank) == 0) ranks.push_back(rank);
  }
  return ranks;
}

// Rank 0's report names a rank of each further stage. A rank that the user has chosen needs only
// the stages before it. The first `done` of the `ranks` have run.
void AddStages(const TrialOptions& options, const trial::v1::RankReport& report, size_t done,
               std::vector<uint32_t>& ranks) {
  for (const uint32_t stage : report.ranks_to_plan()) {
    if (std::ranges::count(ranks, stage) > 0) continue;
    const auto later = std::find_if(ranks.begin() + static_cast<ptrdiff_t>(done), ranks.end(),
                                    [&](uint32_t rank) { return rank > stage; });
    if (options.ranks.empty()) {
      ranks.push_back(stage);
    } else if (later != ranks.end()) {
      ranks.insert(later, stage);
    }
  }
}

void AddRecordings(const fs::path& folder, Trial& trial) {
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, absent)) {
    if (entry.is_regular_file(absent)) trial.recordings.push_back(entry);
  }
}

}  // namespace

absl::StatusOr<Trial> RunTrial(const TrialOptions& options, Child& child) {
  RANKMEM_ASSIGN_OR_RETURN(ScratchFolder folder, ScratchFolder::Make());
  Trial trial{std::move(folder)};
  RANKMEM_ASSIGN_OR_RETURN(Variables shared, RecordingVariables());
  RANKMEM_ASSIGN_OR_RETURN(const Simulation simulation,
                           Simulation::Start(SimulationOf(options), shared));
  if (options.allowances.has_fixed_nccl()) shared[simulator::kCommunicatorVariable] = "0";
  shared["RANKMEM_PLAN_FOLDER"] = trial.folder.path();
  shared["RANKMEM_RUN"] = "plan";

  std::vector<uint32_t> ranks = FirstRanks(options);
  for (size_t done = 0; done < ranks.size();) {
    const uint32_t rank = ranks[done++];
    const bool is_planned = options.ranks.empty() || std::ranges::count(options.ranks, rank) > 0;
    const std::string who = options.world_size ? fmt::format("rank {}", rank) : "the script";
    const fs::path recordings = trial.folder.path() / fmt::format("recording-{}", rank);
    Variables variables = shared;
    variables[relay::kRecordVariable] = recordings;
    if (options.world_size) {
      variables.merge(TorchrunVariables(rank, *options.world_size));
      spdlog::warn("running rank {} of {}{}", rank, *options.world_size,
                   is_planned ? "" : ", whose messages the chosen ranks may need");
    }
    if (!is_planned)
      variables[simulator::kCapacityVariable] = std::to_string(simulator::kMaxCapacityBytes);

    RANKMEM_ASSIGN_OR_RETURN(const ProcessEnd end, RunProcess(options, variables, child));
    const auto report = ReadReport(trial.folder.path() / fmt::format("rank-{}.json", rank));
    trial.command_id = PlanCommandId(end.command_id);
    trial.findings = simulation.ReadFindings();
    if (end.timed_out) return TimeLimitFailure(who, options.time_limit, trial.findings);
    trial.failure = FailureOf(who, report, end.status, options.world_size.has_value());
    trial.out_of_memory = report.outcome() == "out_of_memory";
    if (is_planned || trial.out_of_memory) {
      trial.reports[rank] = report;
      AddRecordings(recordings, trial);
    }
    if (trial.out_of_memory || !trial.failure.ok()) break;
    if (rank == 0) AddStages(options, report, done, ranks);
  }
  return trial;
}

SimulationOptions SimulationOf(const TrialOptions& options) {
  SimulationOptions simulation = options.simulation;
  simulation.gpus = static_cast<int>(std::min(options.world_size.value_or(1), kGpusPerNode));
  simulation.context_bytes = options.allowances.BytesAtStart();
  return simulation;
}

TrialOptions WithLargestGpu(TrialOptions options) {
  options.simulation.memory = fmt::format("{}B", simulator::kMaxCapacityBytes);
  return options;
}

}  // namespace rankmem::cli

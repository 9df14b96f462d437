#include "service/cli/plan/planner.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <utility>

#include "aggregator/model/notices.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/model/words.h"
#include "service/app/data_directory.h"
#include "service/cli/plan/search.h"
#include "service/cli/plan/stored_trial.h"
#include "service/cli/plan/verdict.h"
#include "service/rpc/ingest_client.h"

namespace rankmem::cli {
namespace {

// A JudgedTrial is a trial, and the plan that it would give.
struct JudgedTrial {
  Trial trial;
  v1::Plan plan;
};

class Planner {
 public:
  // `job` has the fields that all trials share. `scratch` writes to the temporary history.
  Planner(v1::Plan job, Child& child, transport::Target scratch, rpc::QueryClient scratch_client)
      : job_(std::move(job)),
        child_(child),
        scratch_(std::move(scratch)),
        scratch_client_(std::move(scratch_client)) {}

  absl::StatusOr<JudgedTrial> PlanOnce(const TrialOptions& options) {
    RANKMEM_ASSIGN_OR_RETURN(JudgedTrial judged, Try(options));
    if (judged.plan.fits()) return judged;
    return MeasureNeed(options, judged.plan);
  }

  absl::StatusOr<JudgedTrial> Search(TrialOptions options, v1::Search search) {
    const std::vector<std::string> command = options.command;
    std::optional<JudgedTrial> best;
    while (const std::optional<uint64_t> value = NextValue(search)) {
      const std::string title =
          fmt::format("trial {}, {}={}", search.trials_size() + 1, search.name(), *value);
      spdlog::warn("{}: starting", title);
      options.command = WithValue(command, search.name(), *value);
      absl::StatusOr<JudgedTrial> judged = best ? Try(options) : PlanOnce(options);
      if (!judged.ok()) {
        return absl::Status(judged.status().code(),
                            fmt::format("with {}={}, {}", search.name(), *value,
                                        std::string(judged.status().message())));
      }
      const bool fits = judged->plan.fits();
      *search.add_trials() = Summary(*value, judged->plan);
      spdlog::warn(
          "{}: {}", title,
          fits ? "fits, with a peak of " + Bytes(judged->plan.peak_bytes()) : "does not fit");
      if (fits) judged->plan.set_largest(*value);
      if (fits || !best) best = *std::move(judged);
    }
    if (!best) return absl::InvalidArgumentError("the range of the search is empty");
    FitLine(search);
    *best->plan.mutable_search() = std::move(search);
    return *std::move(best);
  }

 private:
  static v1::SearchTrial Summary(uint64_t value, const v1::Plan& plan) {
    v1::SearchTrial trial;
    trial.set_value(value);
    trial.set_fits(plan.fits());
    if (!plan.fits()) return trial;
    trial.set_peak_bytes(plan.peak_bytes());
    trial.set_reserved_bytes(plan.reserved_bytes());
    trial.set_headroom_bytes(plan.headroom_bytes());
    return trial;
  }

  absl::StatusOr<JudgedTrial> Try(const TrialOptions& options) {
    RANKMEM_ASSIGN_OR_RETURN(Trial trial, RunTrial(options, child_));
    RANKMEM_ASSIGN_OR_RETURN(const StoredTrial stored,
                             StoreTrial(trial, "trial", scratch_, scratch_client_));
    v1::Plan plan = job_;
    // A script may catch the allocator's error, and then end in a way of its own.
    const std::optional<v1::FailedAllocation> failure = FatalFailure(stored);
    if (failure) *plan.mutable_failed_allocation() = *failure;
    plan.set_fits(!trial.out_of_memory && !failure);
    if (plan.fits()) {
      RANKMEM_RETURN_IF_ERROR(trial.failure);
      if (stored.steps.steps().empty()) {
        return absl::FailedPreconditionError(
            "no allocation on a GPU was recorded. Give the script the arguments that make it "
            "train on CUDA");
      }
    }
    DescribeTrial(options, trial, stored, plan);
    if (plan.fits()) WeighAgainstCapacity(plan);
    return JudgedTrial{std::move(trial), std::move(plan)};
  }

  absl::StatusOr<JudgedTrial> MeasureNeed(const TrialOptions& options, const v1::Plan& failed) {
    spdlog::warn("the job ran out of memory; running it on a larger GPU, to see how much it needs");
    RANKMEM_ASSIGN_OR_RETURN(JudgedTrial judged, Try(WithLargestGpu(options)));
    v1::Plan& plan = judged.plan;
    plan.set_cut_short(!plan.fits());
    plan.set_fits(false);
    plan.clear_headroom_bytes();
    if (failed.has_failed_allocation())
      *plan.mutable_failed_allocation() = failed.failed_allocation();
    WeighAgainstCapacity(plan);
    return judged;
  }

  v1::Plan job_;
  Child& child_;
  transport::Target scratch_;
  rpc::QueryClient scratch_client_;
};

absl::StatusOr<v1::Plan> DescribeJob(const TrialOptions& options) {
  v1::Plan plan;
  RANKMEM_ASSIGN_OR_RETURN(const simulator::GpuModel* model,
                           ParseGpuModel(options.simulation.model));
  RANKMEM_ASSIGN_OR_RETURN(const uint64_t capacity_bytes, CheckedCapacity(SimulationOf(options)));
  plan.set_gpu(std::string(model->name));
  plan.set_capacity_bytes(capacity_bytes);
  plan.set_world_size(options.world_size.value_or(1));
  return plan;
}

absl::StatusOr<JudgedTrial> RunTrials(const PlanRequest& request, const v1::Plan& job,
                                      Child& child) {
  RANKMEM_ASSIGN_OR_RETURN(const ScratchFolder folder, ScratchFolder::Make());
  std::optional<LocalAggregator> aggregator;
  RANKMEM_ASSIGN_OR_RETURN(const transport::Target target,
                           TargetForWriting({"", folder.path()}, aggregator));
  Planner planner(job, child, target, app::QueryClientFor(folder.path()));
  return request.search ? planner.Search(request.trial, *request.search)
                        : planner.PlanOnce(request.trial);
}

// A history that cannot be written should be found before the trials, which may take minutes.
absl::Status CheckDestination(const Source& source) {
  std::optional<LocalAggregator> local;
  RANKMEM_ASSIGN_OR_RETURN(const transport::Target target, TargetForWriting(source, local));
  return rpc::CheckAccess(target, std::chrono::seconds(5));
}

}  // namespace

absl::StatusOr<v1::Plan> MakePlan(const PlanRequest& request, Child& child,
                                  rpc::QueryClient& client) {
  RANKMEM_ASSIGN_OR_RETURN(const v1::Plan job, DescribeJob(request.trial));
  RANKMEM_RETURN_IF_ERROR(CheckDestination(request.source));
  spdlog::warn("planning for {}: {}, with {} each", Count(job.world_size(), "simulated GPU"),
               job.gpu(), Bytes(job.capacity_bytes()));
  RANKMEM_ASSIGN_OR_RETURN(JudgedTrial judged, RunTrials(request, job, child));
  std::fputs(BlockedWritesView(judged.trial.findings).c_str(), stderr);

  std::optional<LocalAggregator> local;
  RANKMEM_ASSIGN_OR_RETURN(const transport::Target target, TargetForWriting(request.source, local));
  RANKMEM_ASSIGN_OR_RETURN(const StoredTrial stored,
                           StoreTrial(judged.trial, request.run, target, client));
  v1::DiagnoseRequest question;
  question.set_run(request.run);
  question.set_attempt(stored.run.attempt());
  *question.mutable_thresholds() = request.thresholds;
  RANKMEM_ASSIGN_OR_RETURN(const auto diagnosis,
                           client.Call(&rpc::QueryClient::Stub::Diagnose, question));
  v1::Plan& plan = judged.plan;
  AddSavings(diagnosis, plan);
  plan.set_run(request.run);
  plan.set_attempt(stored.run.attempt());
  notices::Attach(diagnosis.notices(), plan);
  return plan;
}

}  // namespace rankmem::cli
